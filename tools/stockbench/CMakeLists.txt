if(NOT (STOCKCAS_SQL AND STOCKCAS_POSTGRES AND STOCKCAS_MYSQL AND STOCKCAS_REDIS))
  return()
endif()

add_executable(
  stockbench chart.cpp json.cpp library.cpp loads.cpp main.cpp measure.cpp memcached_peers.cpp
             redis_peers.cpp schemes.cpp settings.cpp sql_peers.cpp sql_stores.cpp table.cpp
             targets.cpp workers.cpp)
# The peers borrow the library's address parser and SQL connections.
target_include_directories(stockbench PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(
  stockbench PRIVATE stockcas::stockcas stockcas::driver_memcached stockcas::driver_hiredis
                     Boost::program_options fmt::fmt nlohmann_json::nlohmann_json)
