# The checker links none of the library.
add_library(fault_check STATIC history.cpp ledger.cpp checker.cpp check_calls.cpp check_counter.cpp
                               check_counts.cpp check_events.cpp check_gate.cpp check_hours.cpp
                               check_prunes.cpp check_sold_out.cpp check_tables.cpp)
target_compile_features(fault_check PUBLIC cxx_std_20)
target_include_directories(fault_check PUBLIC ..)

set(actors actor.cpp buyer.cpp caretaker.cpp client.cpp consumer.cpp customer.cpp own_sql.cpp
           shopkeeper.cpp taker.cpp)
set(stage cluster.cpp recorder.cpp stage.cpp tables.cpp tap.cpp wire.cpp)
set(faults cache_faults.cpp process_faults.cpp schedule.cpp sql_faults.cpp)
add_executable(fault_run main.cpp report.cpp ${actors} ${stage} ${faults})
target_link_libraries(fault_run PRIVATE fault_check test_support stockcas::driver_mariadb
                                        stockcas::driver_pq stockcas::driver_sqlite3)

add_executable(fault_checker checker_test.cpp check_counter_test.cpp check_gate_test.cpp
                             history_test.cpp)
target_link_libraries(fault_checker PRIVATE fault_check test_main)
add_test(NAME fault_checker COMMAND fault_checker)

foreach(database sqlite postgres mariadb)
  add_test(NAME faults_${database} COMMAND fault_run ${database} --seed 1)
  set_tests_properties(faults_${database} PROPERTIES TIMEOUT 600 PROCESSORS 2)
endforeach()
