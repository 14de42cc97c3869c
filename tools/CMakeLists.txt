find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS program_options)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(stockctl)
add_subdirectory(stockbench)
add_subdirectory(examples)
