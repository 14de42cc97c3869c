# What release 1.0 stored, and programs written against it. The tests of the stored data are in
# tests/integration/compat_test.cpp, so that they run on each database.

target_compile_definitions(test_support PUBLIC COMPAT_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(compat_tests programs_test.cpp)
target_link_libraries(compat_tests PRIVATE test_main nlohmann_json::nlohmann_json)
target_compile_definitions(compat_tests PRIVATE STOCKCTL="$<TARGET_FILE:stockctl>")
add_dependencies(compat_tests stockctl)
add_suite(compat compat_tests compat)
