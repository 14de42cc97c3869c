# The programs in the README and the guide, built from the text of those pages.

# Writes out each C++ block of a page whose first line is a comment that names a file.
function(extract_files page)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} text)
  while(text MATCHES "```cpp\n// ([a-z_]+[.][ch]pp)\n(.*)")
    set(name ${CMAKE_MATCH_1})
    set(text "${CMAKE_MATCH_2}")
    string(FIND "${text}" "```" end)
    string(SUBSTRING "${text}" 0 ${end} code)
    file(GENERATE OUTPUT ${name} CONTENT "${code}")
  endwhile()
endfunction()

extract_files(${PROJECT_SOURCE_DIR}/README.md)
extract_files(${PROJECT_SOURCE_DIR}/docs/guide.md)

add_executable(manual_tests manual_test.cpp)
target_link_libraries(manual_tests PRIVATE test_main)
target_compile_definitions(
  manual_tests PRIVATE GUIDE="${PROJECT_SOURCE_DIR}/docs/guide.md" STOCKCTL="$<TARGET_FILE:stockctl>"
                       PROGRAMS="${CMAKE_CURRENT_BINARY_DIR}/build")
add_dependencies(manual_tests stockctl)
add_suite(manual manual_tests manual)

foreach(program checkout_test shop holds)
  add_executable(manual_${program} ${CMAKE_CURRENT_BINARY_DIR}/${program}.cpp)
  target_link_libraries(manual_${program} PRIVATE stockcas::stockcas stockcas::driver_pq)
  target_compile_options(manual_${program} PRIVATE -O0)
  # They are kept out of the list that clang-tidy reads, which holds only the repository's files.
  set_target_properties(
    manual_${program} PROPERTIES OUTPUT_NAME ${program} EXPORT_COMPILE_COMMANDS OFF
                                 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/build)
  add_dependencies(manual_tests manual_${program})
endforeach()
