if(NOT (STOCKCAS_SQL AND STOCKCAS_POSTGRES AND STOCKCAS_MYSQL AND STOCKCAS_REDIS))
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(stockbench ${sources})
target_include_directories(stockbench PRIVATE ${PROJECT_SOURCE_DIR}/lib) # for its URL parser
target_link_libraries(stockbench PRIVATE stockcas::stockcas Boost::program_options fmt::fmt
                                         nlohmann_json::nlohmann_json)
foreach(driver memcached hiredis pq mariadb sqlite3)
  target_link_libraries(stockbench PRIVATE stockcas::driver_${driver})
endforeach()
