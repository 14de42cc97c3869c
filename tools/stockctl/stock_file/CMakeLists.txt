# A library of its own, for the tests and the fuzzer.
add_library(stock_file STATIC header.cpp names.cpp rows.cpp stock_file.cpp survey.cpp text.cpp
                              values.cpp)
target_include_directories(stock_file PUBLIC ../..)
target_link_libraries(stock_file PUBLIC stockcas::counter fmt::fmt
                                 PRIVATE stockcas::driver_csv stockcas::driver_utf8proc)
