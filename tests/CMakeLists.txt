if(NOT (STOCKCAS_TOOLS AND STOCKCAS_SQL AND STOCKCAS_POSTGRES AND STOCKCAS_MYSQL AND STOCKCAS_REDIS))
  message(FATAL_ERROR "The tests need the tools and every driver; tests/run.sh installs them")
endif()
find_package(doctest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main[.]cpp$")
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(test_support PUBLIC stockcas::stockcas)
target_compile_definitions(test_support PUBLIC SERVER_SCRIPT="${PROJECT_SOURCE_DIR}/tools/server.sh")

add_library(test_main STATIC support/main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest test_support)
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# Optimising the tests themselves would triple their build time, and buy nothing.
target_compile_options(test_main PUBLIC -O0)

# Runs some of a program's doctest suites, with the environment that follows.
function(add_suite name program suites)
  add_test(NAME ${name} COMMAND ${program} --test-suite=${suites})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ARGN}" TIMEOUT 1200
                                          FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE test_main stock_file rapidcheck)
add_suite(unit unit_tests * "RC_PARAMS=seed=1 max_success=300")

file(GLOB sources CONFIGURE_DEPENDS integration/*.cpp)
add_executable(integration_tests ${sources})
target_link_libraries(integration_tests PRIVATE test_main stockcas::driver_sqlite3)
add_suite(counter_memcached integration_tests counter* STOCKCAS_TEST_CACHE=memcached)
add_suite(counter_redis integration_tests counter* STOCKCAS_TEST_CACHE=redis)
add_suite(counter_memory integration_tests counter_contract STOCKCAS_TEST_CACHE=memory)
# These fork while threads are running, which the sanitizers do not support.
add_suite(forks_memcached integration_tests forks STOCKCAS_TEST_CACHE=memcached)
add_suite(forks_redis integration_tests forks STOCKCAS_TEST_CACHE=redis)
add_suite(servers integration_tests servers)
add_suite(sql_sqlite integration_tests sql STOCKCAS_TEST_SQL=sqlite)
add_suite(sql_postgres integration_tests sql* STOCKCAS_TEST_SQL=postgres)
add_suite(sql_pgbouncer integration_tests sql* STOCKCAS_TEST_SQL=pgbouncer)
add_suite(sql_mariadb integration_tests sql* STOCKCAS_TEST_SQL=mariadb)
add_suite(drivers integration_tests drivers*)
add_suite(mysql integration_tests "drivers mysql" STOCKCAS_TEST_SQL=mysql)
# Its planner is not MariaDB's, so it also gets the tests of which rows are read and locked.
add_suite(mysql_plans "integration_tests;--source-file=*/age_*,*/isolation_*,*/own_transaction_*"
          sql* STOCKCAS_TEST_SQL=mysql)
set_property(TEST mysql mysql_plans PROPERTY LABELS mysql)
add_suite(memory integration_tests memory)

file(GLOB sources CONFIGURE_DEPENDS tools/*.cpp)
add_executable(tool_tests ${sources})
target_link_libraries(tool_tests PRIVATE test_main nlohmann_json::nlohmann_json)
target_compile_definitions(tool_tests PRIVATE STOCKCTL="$<TARGET_FILE:stockctl>"
                                              STOCKBENCH="$<TARGET_FILE:stockbench>")
add_suite(stockctl tool_tests stockctl)
add_suite(stockbench tool_tests stockbench)

add_subdirectory(compat)
add_subdirectory(faults)
add_subdirectory(manual)

# What `run.sh --sanitize` builds and runs.
add_custom_target(library_tests DEPENDS unit_tests integration_tests)
set_property(TEST unit counter_memcached counter_redis sql_sqlite PROPERTY LABELS thread address)
set_property(TEST servers drivers sql_postgres PROPERTY LABELS address)

# Always compiled, so that they cannot rot. Only fuzz.sh, with Clang, links them.
foreach(parser address cell stock_file)
  add_library(${parser}_fuzz OBJECT fuzz/${parser}_fuzzer.cpp)
  target_link_libraries(${parser}_fuzz PUBLIC stock_file)
  target_include_directories(${parser}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  add_executable(${parser}_fuzzer EXCLUDE_FROM_ALL)
  target_link_libraries(${parser}_fuzzer PRIVATE ${parser}_fuzz -fsanitize=fuzzer)
endforeach()
