#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "loads.hpp"

namespace stockbench {

struct Settings {
  /// Addresses by the name of their option. Every server that `loads` need is here.
  std::map<std::string, std::string, std::less<>> servers;
  std::vector<Load> loads;
  std::chrono::duration<double> length{0.75};
  std::size_t rounds = 3;
  std::size_t connections = 0;  ///< If 0, each scheme's own.
  bool json = false;

  std::string help;   ///< If not empty, only print this.
  std::string chart;  ///< If not empty, only draw the results in this file.
  std::string table;  ///< If not empty, only print the results in this file.
};

/// Throws, with a one-line message, if the arguments make no sense. Contacts nothing.
Settings parse_arguments(int argc, char** argv);

}  // namespace stockbench
