cmake_minimum_required(VERSION 3.22)
project(
  stockcas
  VERSION 1.2.0
  DESCRIPTION "Sell scarce stock to a crowd without overselling"
  LANGUAGES CXX)

option(STOCKCAS_TOOLS "Build stockctl, stockbench and the examples" ${PROJECT_IS_TOP_LEVEL})
option(STOCKCAS_TESTS "Build the tests (needs the tools and every driver)" OFF)
option(STOCKCAS_INSTALL "Generate install and package rules" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_compile_options(-Wall -Wextra -Wpedantic)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    add_compile_options(-Wno-restrict) # GCC 12 misfires on "literal" + std::string
  endif()
endif()

include(lib/cmake/drivers.cmake)
find_package(Threads REQUIRED)
stockcas_find_driver(memcached REQUIRED)
stockcas_find_driver(uriparser REQUIRED)
stockcas_option(STOCKCAS_SQL "StockTable, Inventory, seed and audit" sqlite3)
stockcas_option(STOCKCAS_POSTGRES "PostgreSQL" pq)
stockcas_option(STOCKCAS_MYSQL "MySQL and MariaDB" mariadb)
stockcas_option(STOCKCAS_REDIS "Redis" hiredis)

add_subdirectory(lib)
if(STOCKCAS_TOOLS AND STOCKCAS_SQL)
  add_subdirectory(tools)
endif()
if(STOCKCAS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(STOCKCAS_INSTALL)
  include(lib/cmake/package.cmake)
endif()
