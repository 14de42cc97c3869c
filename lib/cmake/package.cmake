# Install rules: the CMake package, the pkg-config files and the .deb.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stockcas)
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})

set(libraries stockcas-counter)
if(TARGET stockcas)
  list(APPEND libraries stockcas)
endif()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/lib/include/stockcas TYPE INCLUDE)
foreach(library IN LISTS libraries)
  install(TARGETS ${library} EXPORT ${library}-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${library}-targets NAMESPACE stockcas:: DESTINATION ${package_dir})

  # A static library leaves its drivers for the consumer to link; a shared one brings its own.
  set(drivers "")
  if(NOT BUILD_SHARED_LIBS)
    get_target_property(drivers ${library} STOCKCAS_DRIVERS)
  endif()
  string(REPLACE - _ name ${library})
  set(${name}_drivers ${drivers})

  list(TRANSFORM drivers PREPEND -l)
  list(JOIN drivers " " pc_drivers)
  set(pc_requires "")
  if(library STREQUAL stockcas)
    set(pc_requires stockcas-counter)
  endif()
  configure_file(${CMAKE_CURRENT_LIST_DIR}/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

configure_file(${CMAKE_CURRENT_LIST_DIR}/stockcas-config.cmake.in stockcas-config.cmake @ONLY)
write_basic_package_version_file(stockcas-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/stockcas-config.cmake
              ${PROJECT_BINARY_DIR}/stockcas-config-version.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "the stockcas maintainers")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  foreach(driver IN LISTS stockcas_counter_drivers stockcas_drivers)
    list(APPEND packages lib${driver}-dev)
  endforeach()
  list(JOIN packages ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
  include(CPack)
endif()
