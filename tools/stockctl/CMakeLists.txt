stockcas_find_driver(csv REQUIRED)
stockcas_find_driver(cctz REQUIRED)
stockcas_find_driver(utf8proc REQUIRED)

add_subdirectory(stock_file)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(stockctl ${sources})
target_compile_definitions(stockctl PRIVATE STOCKCAS_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  stockctl PRIVATE stockcas::stockcas stock_file Boost::program_options
                   nlohmann_json::nlohmann_json stockcas::driver_cctz stockcas::driver_csv
                   stockcas::driver_utf8proc)

if(STOCKCAS_INSTALL)
  add_custom_command(
    TARGET stockctl POST_BUILD
    COMMAND stockctl man > stockctl.1
    COMMAND stockctl completion > stockctl.bash
    BYPRODUCTS stockctl.1 stockctl.bash)
  set_property(TARGET stockctl PROPERTY INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
  install(TARGETS stockctl)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stockctl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stockctl.bash RENAME stockctl
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()
