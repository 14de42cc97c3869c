find_package(doctest REQUIRED)

add_library(test_support STATIC support/database.cpp support/process.cpp support/proxy.cpp
                                support/servers.cpp support/socket.cpp)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(test_support PUBLIC stockcas::stockcas)
target_compile_definitions(test_support PRIVATE SERVER_SCRIPT="${PROJECT_SOURCE_DIR}/tools/server.sh")

add_library(test_main STATIC support/main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest test_support)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/faults/CMakeLists.txt)
  add_subdirectory(faults)
endif()
