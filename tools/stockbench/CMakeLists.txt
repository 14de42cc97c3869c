if(NOT (STOCKCAS_SQL AND STOCKCAS_POSTGRES AND STOCKCAS_MYSQL AND STOCKCAS_REDIS))
  return()
endif()

add_executable(
  stockbench address.cpp cache_peers.cpp library.cpp loads.cpp main.cpp measure.cpp
             own_transaction.cpp relay.cpp report.cpp schemes.cpp settings.cpp sql.cpp sql_peers.cpp
             sql_stores.cpp workers.cpp)
target_link_libraries(stockbench PRIVATE stockcas::stockcas Boost::program_options fmt::fmt
                                         nlohmann_json::nlohmann_json)
foreach(driver memcached hiredis pq mariadb sqlite3 uriparser)
  target_link_libraries(stockbench PRIVATE stockcas::driver_${driver})
endforeach()
