# The checker links none of the library.
add_library(fault_check STATIC history.cpp ledger.cpp checker.cpp check_calls.cpp check_events.cpp
                               check_sold_out.cpp check_tables.cpp)
target_compile_features(fault_check PUBLIC cxx_std_20)
target_include_directories(fault_check PUBLIC ..)

add_executable(fault_run main.cpp actors.cpp customer.cpp recorder.cpp stage.cpp wire.cpp
                         schedule.cpp cache_faults.cpp sql_faults.cpp)
target_link_libraries(fault_run PRIVATE fault_check test_support)

add_executable(fault_checker checker_test.cpp)
target_link_libraries(fault_checker PRIVATE fault_check test_main)
add_test(NAME fault_checker COMMAND fault_checker)

foreach(database sqlite postgres mariadb)
  add_test(NAME faults_${database} COMMAND fault_run ${database})
  set_tests_properties(faults_${database} PROPERTIES TIMEOUT 600 PROCESSORS 2)
endforeach()
