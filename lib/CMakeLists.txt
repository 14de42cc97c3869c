# Two libraries: stockcas::counter (core, counter, gate) and stockcas::stockcas (everything else).

function(stockcas_add_library target name)
  add_library(${target})
  add_library(stockcas::${name} ALIAS ${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib/include>
                                       PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  set_target_properties(
    ${target}
    PROPERTIES EXPORT_NAME ${name}
               POSITION_INDEPENDENT_CODE ON
               VERSION ${PROJECT_VERSION}
               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
               INSTALL_RPATH $ORIGIN)
endfunction()

# Compiles each part's folder into the target. The files that need an optional driver are left out
# here, and added below.
function(stockcas_add_parts target)
  foreach(part IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${part}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/(redis_store|postgres|mysql.*)[.]cpp$")
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

function(stockcas_link_driver target driver)
  target_link_libraries(${target} PRIVATE stockcas::driver_${driver})
  set_property(TARGET ${target} APPEND PROPERTY STOCKCAS_DRIVERS ${driver})
endfunction()

stockcas_add_library(stockcas-counter counter)
stockcas_add_parts(stockcas-counter core counter gate)
stockcas_link_driver(stockcas-counter memcached)
stockcas_link_driver(stockcas-counter uriparser)
target_link_libraries(stockcas-counter PUBLIC Threads::Threads)
if(STOCKCAS_REDIS)
  target_sources(stockcas-counter PRIVATE counter/redis_store.cpp)
  target_compile_definitions(stockcas-counter PRIVATE STOCKCAS_WITH_REDIS)
  stockcas_link_driver(stockcas-counter hiredis)
endif()

if(NOT STOCKCAS_SQL)
  return()
endif()

stockcas_add_library(stockcas stockcas)
stockcas_add_parts(stockcas sql ledger admin inventory)
stockcas_link_driver(stockcas sqlite3)
target_link_libraries(stockcas PUBLIC stockcas-counter)
if(STOCKCAS_POSTGRES)
  target_sources(stockcas PRIVATE sql/postgres.cpp)
  target_compile_definitions(stockcas PRIVATE STOCKCAS_WITH_POSTGRES)
  stockcas_link_driver(stockcas pq)
endif()
if(STOCKCAS_MYSQL)
  target_sources(stockcas PRIVATE sql/mysql.cpp sql/mysql_login.cpp)
  target_compile_definitions(stockcas PRIVATE STOCKCAS_WITH_MYSQL)
  stockcas_link_driver(stockcas mariadb)
endif()
