add_executable(flash_sale flash_sale.cpp)
target_link_libraries(flash_sale PRIVATE stockcas::stockcas)

add_executable(checkout checkout.cpp)
target_link_libraries(checkout PRIVATE stockcas::stockcas)

add_executable(own_sql own_sql.cpp)
target_link_libraries(own_sql PRIVATE stockcas::counter stockcas::driver_sqlite3)

# Under Clang, older Asio finds coroutines only in Clang's own standard library.
if(Boost_VERSION VERSION_GREATER_EQUAL 1.80 OR CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_executable(asio asio.cpp)
  target_link_libraries(asio PRIVATE stockcas::counter Boost::headers)
endif()
