# A user's project. packaging.sh copies it out of the checkout, and builds it in each way.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(stockcas GIT_REPOSITORY ${GIT_URL} GIT_TAG ${GIT_TAG})
  FetchContent_MakeAvailable(stockcas)
elseif(SOURCES)
  add_subdirectory(${SOURCES} stockcas)
else()
  find_package(stockcas 1 REQUIRED)
endif()
if(TARGET stockctl OR TARGET unit_tests OR CMAKE_BUILD_TYPE)
  message(FATAL_ERROR "stockcas brought more than its libraries")
endif()

add_executable(admit admit.cpp)
target_link_libraries(admit PRIVATE stockcas::counter)
if(TARGET stockcas::stockcas)
  add_executable(sell sell.cpp)
  target_link_libraries(sell PRIVATE stockcas::stockcas sqlite3) # for the shop's own SQL
endif()
