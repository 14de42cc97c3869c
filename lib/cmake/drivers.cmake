# Few of the C libraries ship a CMake package, and libmemcached's pkg-config file demands headers
# that it does not use. So each is found by one header and its name.

# Defines stockcas::driver_<name> if lib<name> is installed.
function(stockcas_find_driver name)
  if(TARGET stockcas::driver_${name})
    return()
  endif()
  set(header_memcached libmemcached/memcached.h)
  set(header_hiredis hiredis/hiredis.h)
  set(header_uriparser uriparser/Uri.h)
  set(header_sqlite3 sqlite3.h)
  set(header_pq libpq-fe.h)
  set(header_mariadb mariadb_stmt.h)
  set(header_csv csv.h)
  set(header_cctz cctz/time_zone.h)
  set(header_utf8proc utf8proc.h)
  find_library(STOCKCAS_${name}_LIBRARY ${name})
  find_path(STOCKCAS_${name}_INCLUDE ${header_${name}} PATH_SUFFIXES postgresql mariadb)
  mark_as_advanced(STOCKCAS_${name}_LIBRARY STOCKCAS_${name}_INCLUDE)
  if(STOCKCAS_${name}_LIBRARY AND STOCKCAS_${name}_INCLUDE)
    add_library(stockcas::driver_${name} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(
      stockcas::driver_${name}
      PROPERTIES IMPORTED_LOCATION ${STOCKCAS_${name}_LIBRARY}
                 INTERFACE_INCLUDE_DIRECTORIES ${STOCKCAS_${name}_INCLUDE})
  elseif(REQUIRED IN_LIST ARGN)
    message(FATAL_ERROR "stockcas needs lib${name}: install lib${name}-dev")
  endif()
endfunction()

# A feature that needs the named drivers. Unless the user sets `variable`,
# it is on if they are all installed. Set to ON, it demands them.
function(stockcas_option variable what)
  if(DEFINED ${variable} AND NOT ${variable})
    return()
  elseif(DEFINED ${variable})
    set(required REQUIRED)
  endif()
  set(found ON)
  foreach(name IN LISTS ARGN)
    stockcas_find_driver(${name} ${required})
    if(NOT TARGET stockcas::driver_${name})
      message(STATUS "stockcas: building without ${what} (lib${name}-dev is not installed)")
      set(found OFF)
      break()
    endif()
  endforeach()
  set(${variable} ${found} PARENT_SCOPE)
endfunction()
