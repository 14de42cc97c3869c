add_executable(flash_sale flash_sale.cpp)
target_link_libraries(flash_sale PRIVATE stockcas::stockcas)

add_executable(checkout checkout.cpp)
target_link_libraries(checkout PRIVATE stockcas::stockcas stockcas::driver_sqlite3)

add_executable(whole_sale whole_sale.cpp)
target_link_libraries(whole_sale PRIVATE stockcas::stockcas stockcas::driver_sqlite3)

add_executable(own_sql own_sql.cpp)
target_link_libraries(own_sql PRIVATE stockcas::stockcas stockcas::driver_sqlite3)

add_executable(asio asio.cpp)
target_link_libraries(asio PRIVATE stockcas::counter Boost::headers)
# Under Clang, Boost 1.74 does not notice the standard coroutines by itself.
target_compile_definitions(asio PRIVATE BOOST_ASIO_HAS_CO_AWAIT BOOST_ASIO_HAS_STD_COROUTINE)
