#include <csignal>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include <fmt/format.h>

#include "results.hpp"
#include "schemes.hpp"
#include "settings.hpp"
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

/// The row oversold or lost units, and its scheme is not known to do so.
bool miscounted(const Row& row) {
  const Exact exact = scheme_named(row["scheme"].get<std::string>()).variant.exact;
  if (exact == Exact::never) return false;
  if (exact == Exact::while_stock_lasts && row["insufficient"] != 0) return false;
  return row["oversold"] != 0 || row["lost"] != 0;
}

int benchmark(const Settings& settings) {
  std::signal(SIGPIPE, SIG_IGN);
  catch_interruptions();
  const ScratchFile scratch(settings);

  int code = 0;
  std::string section;
  for (const Load& load : settings.loads) {
    const std::vector<Row> rows = measure(load, settings);
    if (!settings.json) print_table(rows, section);
    for (const Row& row : rows) {
      if (settings.json) fmt::print("{}\n", row.dump());
      if (!miscounted(row)) continue;
      fmt::print(stderr, "stockbench: {} under {} miscounted: {} oversold, {} lost\n",
                 row["scheme"].get<std::string>(), load.name, row["oversold"].dump(),
                 row["lost"].dump());
      code = 1;
    }
    flush();
  }
  return code;
}

int run(const Settings& settings) {
  if (!settings.help.empty()) {
    fmt::print("{}", settings.help);
  } else if (!settings.chart.empty()) {
    print_chart(read_rows(settings.chart));
  } else if (!settings.table.empty()) {
    std::string section;
    print_table(read_rows(settings.table), section);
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
