#include <csignal>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include <fmt/core.h>

#include "measure.hpp"
#include "report.hpp"
#include "settings.hpp"
#include "targets.hpp"
#include "workers.hpp"

namespace stockbench {
namespace {

/// Removes the SQLite file at the end, unless it was there at the start.
class ScratchFile {
 public:
  explicit ScratchFile(const Settings& settings) {
    const auto file = settings.servers.find("sqlite");
    if (file == settings.servers.end()) return;
    if (!exists(std::filesystem::symlink_status(file->second))) path_ = file->second;
  }
  ~ScratchFile() {
    if (!path_.empty()) std::remove(path_.c_str());
  }

 private:
  std::string path_;
};

void flush() {
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
}

int benchmark(const Settings& settings) {
  std::signal(SIGPIPE, SIG_IGN);
  catch_interruptions();
  const ScratchFile scratch(settings);

  std::vector<Row> all;
  for (const Load& load : settings.loads) {
    const std::vector<Row> rows = measure(load, settings);
    settings.json ? print_json(rows) : print_table(rows);
    flush();
    all.insert(all.end(), rows.begin(), rows.end());
  }
  const std::vector<Verdict> verdicts = judge(all);
  settings.json ? print_json(verdicts) : print_table(verdicts);
  flush();

  int code = 0;
  for (const Row& row : all) {
    if (!row.wrong()) continue;
    fmt::print(stderr, "stockbench: {} under {} miscounted: {} oversold, {} lost\n",
               row.scheme->name, row.load->name, row.oversold, row.lost);
    code = 1;
  }
  return code;
}

int run(const Settings& settings) {
  if (!settings.help.empty()) {
    fmt::print("{}", settings.help);
  } else if (!settings.chart.empty()) {
    print_chart(settings.chart);
  } else {
    return benchmark(settings);
  }
  flush();
  return 0;
}

}  // namespace
}  // namespace stockbench

int main(int argc, char** argv) {
  try {
    return stockbench::run(stockbench::parse_arguments(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stockbench: %s\n", stockcas::printable(error.what()).c_str());
    return 2;
  }
}
