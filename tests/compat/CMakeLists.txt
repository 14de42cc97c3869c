# What earlier releases stored, and the programs of release 1.1. The tests of the stored data are in
# tests/integration/compat_test.cpp, so that they run on each database.

target_compile_definitions(test_support PUBLIC COMPAT_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(compat_tests programs_test.cpp)
target_link_libraries(compat_tests PRIVATE test_main nlohmann_json::nlohmann_json)
target_compile_definitions(compat_tests PRIVATE STOCKCTL="$<TARGET_FILE:stockctl>"
                                                COMPILER="${CMAKE_CXX_COMPILER}")
add_dependencies(compat_tests stockctl)
add_suite(compat compat_tests compat)

# Builds one of 1.1's examples, or the program in its guide, with the libraries that it named.
function(add_old_program name)
  add_executable(${name}_1_1 1.1/programs/${name}.cpp)
  target_link_libraries(${name}_1_1 PRIVATE ${ARGN})
  target_compile_options(${name}_1_1 PRIVATE -O0)
  add_dependencies(compat_tests ${name}_1_1)
endfunction()

find_package(Boost 1.74 CONFIG REQUIRED)
add_old_program(shop stockcas::stockcas stockcas::driver_pq)
add_old_program(flash_sale stockcas::stockcas)
add_old_program(checkout stockcas::stockcas stockcas::driver_sqlite3)
add_old_program(whole_sale stockcas::stockcas stockcas::driver_sqlite3)
add_old_program(own_sql stockcas::counter stockcas::driver_sqlite3)
add_old_program(asio stockcas::counter Boost::headers)
target_compile_definitions(asio_1_1 PRIVATE BOOST_ASIO_HAS_CO_AWAIT BOOST_ASIO_HAS_STD_COROUTINE)
