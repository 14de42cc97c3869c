// The command line.

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <boost/program_options.hpp>

#include "results.hpp"
#include "schemes.hpp"
#include "workers.hpp"

namespace stockbench {
namespace {

namespace po = boost::program_options;

constexpr std::array server_options{"memcached", "redis",   "postgres",
                                    "pgbouncer", "mariadb", "sqlite"};
constexpr std::array shape_options{"processes", "threads", "skus", "stock", "in-flight", "buyers"};

po::options_description all_options() {
  const auto text = [](const char* name) { return po::value<std::string>()->value_name(name); };
  const auto whole = [] { return po::value<std::int64_t>()->value_name("N"); };
  po::options_description servers("Servers (none has a default; use throwaway ones)", 100);
  po::options_description what("What to run", 100);
  po::options_description shape("A load of your own, instead of --load", 100);
  // clang-format off
  servers.add_options()
      ("memcached", text("HOST:PORT"), "")
      ("redis", text("URL"), "redis://HOST:PORT")
      ("postgres", text("URL"), "postgresql://USER@HOST:PORT/DATABASE")
      ("pgbouncer", text("URL"), "the same, in transaction mode")
      ("mariadb", text("URL"), "mysql://USER@HOST:PORT/DATABASE")
      ("sqlite", text("FILE"), "");
  what.add_options()
      ("load", text("A,B"), "named loads (default: all)")
      ("schemes", text("A,B"), "run these on the chosen loads, or pick them from the whole table")
      ("seconds", po::value<double>()->value_name("S"), "the length of a run (default: 0.75)")
      ("round-trip", po::value<double>()->value_name("MS"),
       "the delay that a relay adds to each exchange (default: the load's own)")
      ("rounds", whole(), "runs of each scheme, interleaved (default: 3)")
      ("connections", whole(), "for the SQL guards and pooled peers (default: their best)")
      ("json", "print JSON Lines instead of Markdown tables")
      ("table", text("FILE"), "run nothing; print the output of --json as Markdown tables")
      ("chart", text("FILE"), "run nothing; draw the output of --json as SVG")
      ("help,h", "print this");
  shape.add_options()
      ("processes", whole(), "(default: 1)")
      ("threads", whole(), "in each process (default: 64)")
      ("skus", whole(), "each buyer picks one at random (default: 1)")
      ("stock", whole(), "units of each SKU (default: plenty)")
      ("in-flight", whole(), "calls per thread, for pipelined schemes (default: 256)")
      ("buyers", whole(), "stop after this many calls instead of after --seconds");
  // clang-format on
  return po::options_description(100).add(servers).add(what).add(shape);
}

std::string help(const po::options_description& options) {
  std::ostringstream text;
  text << "Usage: stockbench SERVER... [OPTION...]\n\n"
          "Sells to a crowd through each scheme, then counts the stock that is left. A ratio is a\n"
          "scheme's rate over that of its peer, which the list of schemes gives in brackets.\n"
          "tools/stockbench/run.sh starts throwaway servers and passes its options on:\n\n"
          "  tools/stockbench/run.sh --load 1x64 --schemes cas-loop,lua,counter\n"
       << options << "\nLoads (processes x threads, round trip):\n";
  for (const Load& load : named_loads()) {
    text << fmt::format("  {:20}{}\n", load.name, describe(load));
  }
  text << "\nSchemes:\n";
  for (const Scheme& scheme : all_schemes()) {
    text << fmt::format("  {:20}{}{}\n", scheme.name, scheme.title,
                        scheme.peer.empty() ? "" : fmt::format(" [{}]", scheme.peer));
  }
  text << "\nExit status: 0 done, 1 a scheme that should count exactly did not, 2 could not run.\n";
  return text.str();
}

void require(bool condition, const std::string& message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Number>
void read(const po::variables_map& given, const char* option, Number& number, std::int64_t least,
          std::int64_t most) {
  if (!given.contains(option)) return;
  const auto value = given[option].as<std::int64_t>();
  require(value >= least && value <= most,
          fmt::format("--{} must be from {} to {}", option, least, most));
  number = static_cast<Number>(value);
}

std::vector<std::string> list(const po::variables_map& given, const char* option) {
  std::vector<std::string> names;
  if (!given.contains(option)) return names;
  std::istringstream text(given[option].as<std::string>());
  for (std::string name; std::getline(text, name, ',');) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  require(!names.empty(), fmt::format("--{} is empty", option));
  return names;
}

Load custom_load(const po::variables_map& given) {
  Load load{{}, "A load of your own", "custom", load_named("1x64").schemes};
  load.schemes.insert(load.schemes.end(), {"lua-pipelined", "counter-async"});
  read(given, "processes", load.processes, 1, 1024);
  read(given, "threads", load.threads, 1, 4096);
  read(given, "skus", load.skus, 1, 1'000'000);
  read(given, "stock", load.stock, 0, plenty);
  read(given, "in-flight", load.in_flight, 1, 65'536);
  read(given, "buyers", load.buyers, 1, plenty);
  require(load.processes * load.threads <= 16'384,
          "--processes times --threads must be at most 16384");
  return load;
}

std::vector<Load> chosen_loads(const po::variables_map& given) {
  const std::vector<std::string> schemes = list(given, "schemes");
  for (const std::string& name : schemes) scheme_named(name);

  std::vector<Load> loads;
  for (const std::string& name : list(given, "load")) loads.push_back(load_named(name));
  for (const char* option : shape_options) {
    if (!given.contains(option)) continue;
    require(loads.empty(), fmt::format("--{} makes a load of your own; leave --load out", option));
    loads.push_back(custom_load(given));
    break;
  }

  const bool whole_table = loads.empty();
  if (whole_table) loads.assign(named_loads().begin(), named_loads().end());
  if (schemes.empty()) return loads;
  for (Load& load : loads) {
    if (!whole_table) load.schemes = schemes;
    std::erase_if(load.schemes, [&](auto& name) { return std::ranges::count(schemes, name) == 0; });
  }
  std::erase_if(loads, [](const Load& load) { return load.schemes.empty(); });
  return loads;
}

/// The library tells servers apart by their address, so a mix-up would mislabel a row.
void require_kind(std::string_view option, std::string_view address) {
  const std::size_t end = address.find("://");
  const std::string_view kind = end == address.npos ? "" : address.substr(0, end);
  const bool fits = option == "redis" ? kind == "redis"
                    : option == "postgres" || option == "pgbouncer"
                        ? kind == "postgresql" || kind == "postgres"
                    : option == "mariadb" ? kind == "mysql" || kind == "mariadb"
                                          : kind.empty() && !address.empty();
  require(fits, fmt::format("--{} has the wrong kind of address; --help shows its form", option));
}

/// Throws, with a one-line message, if the options make no sense. Contacts nothing.
Settings settings_from(const po::variables_map& given) {
  Settings settings;
  read(given, "rounds", settings.rounds, 1, 1000);
  read(given, "connections", settings.connections, 1, 256);
  if (given.contains("seconds")) {
    const double seconds = given["seconds"].as<double>();
    require(seconds >= 0.01 && seconds <= 3600, "--seconds must be from 0.01 to 3600");
    settings.length = std::chrono::duration<double>(seconds);
  }
  settings.loads = chosen_loads(given);
  if (given.contains("round-trip")) {
    const double delay = given["round-trip"].as<double>();
    require(delay >= 0 && delay <= 100, "--round-trip must be from 0 to 100");
    for (Load& load : settings.loads) load.round_trip_ms = delay;
  }

  for (const char* option : server_options) {
    if (!given.contains(option)) continue;
    require_kind(option, settings.servers[option] = given[option].as<std::string>());
  }
  for (const Load& load : settings.loads) {
    for (const std::string& name : load.schemes) {
      const Scheme& scheme = scheme_named(name);
      const bool takes_carts =
          &scheme.method == &by_inventory ||
          (&scheme.method == &by_update_and_insert && scheme.database == "postgres");
      require(load.cart == 1 || takes_carts, fmt::format("the scheme {} takes no carts", name));
      for (const std::string_view server : {scheme.cache, scheme.database}) {
        require(server.empty() || settings.servers.contains(server),
                fmt::format("the scheme {} needs --{}; tools/stockbench/run.sh starts every server",
                            name, server));
      }
    }
  }
  return settings;
}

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

int benchmark(const Settings& settings, bool json) {
  std::signal(SIGPIPE, SIG_IGN);
  catch_interruptions();
  const ScratchFile scratch(settings);

  int code = 0;
  std::string section;
  for (const Load& load : settings.loads) {
    const std::vector<Row> rows = measure(load, settings);
    if (!json) print_table(rows, section);
    for (const Row& row : rows) {
      if (json) fmt::print("{}\n", row.dump());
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

int run(int argc, char** argv) {
  const po::options_description options = all_options();
  const po::positional_options_description none;
  po::variables_map given;
  po::store(po::command_line_parser(argc, argv).options(options).positional(none).run(), given);
  if (given.contains("help")) {
    fmt::print("{}", help(options));
  } else if (given.contains("chart")) {
    print_chart(read_rows(given["chart"].as<std::string>()));
  } else if (std::string section; given.contains("table")) {
    print_table(read_rows(given["table"].as<std::string>()), section);
  } else {
    return benchmark(settings_from(given), given.contains("json"));
  }
  flush();
  return 0;
}

}  // namespace
}  // namespace stockbench

int main(int argc, char** argv) {
  try {
    return stockbench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stockbench: %s\n", stockcas::printable(error.what()).c_str());
    return 2;
  }
}
