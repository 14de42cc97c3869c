#include "stockctl/commands.hpp"

#include <algorithm>
#include <limits>

namespace stockctl {
namespace {

bool never(const Arguments& /*arguments*/) { return false; }

bool unless_previewing(const Arguments& arguments) {
  return !arguments.has("dry-run") && !arguments.has("print-sql");
}

bool when_repairing(const Arguments& arguments) {
  return arguments.has("repair") && unless_previewing(arguments);
}

bool when_given_a_rule(const Arguments& arguments) {
  return std::ranges::any_of(arguments.command->options,
                             [&](const Option& option) { return arguments.has(option.name); });
}

std::vector<Option> with_file_options(std::vector<Option> options) {
  options.insert(options.end(), stock_file_options().begin(), stock_file_options().end());
  return options;
}

}  // namespace

std::span<const Option> global_options() {
  static const std::vector<Option> options{
      {"cache", "SERVERS", "HOST:PORT, a socket path or a redis:// URL; commas between several",
       "127.0.0.1:11211"},
      {"db", "DATABASE", "a SQLite path, or a postgresql:// or mysql:// URL", "stock.db"},
      {"key-prefix", "TEXT", "starts every cache key", "stock:"},
      {"table-prefix", "TEXT", "starts the name of each stockcas table", "stockcas_"},
      {"table", "NAME", "a stock table of your own"},
      {"sku-column", "NAME", "its SKU column", "sku"},
      {"quantity-column", "NAME", "its column of available units", "available"},
      {"version-column", "NAME", "its version column, if it has one"},
      {"timeout", "DURATION", "the time for each step; a silent cache gets a fifth of it", "10"},
      {"json", "", "print JSON Lines"},
      {"config", "FILE", "read these options from lines such as: db = stock.db"},
  };
  return options;
}

std::span<const Option> stock_file_options() {
  static const std::vector<Option> options{
      {"encoding", "NAME", "the file's encoding, such as WINDOWS-1252 or GBK, if it is not UTF-8"},
      {"sku-header", "NAME", "the file's SKU column: its header, or its position from 1"},
      {"quantity-header", "NAME", "the file's quantity column: its header, or its position from 1"},
      {"decimal-mark", "MARK", "'.' if 7.000 means seven, ',' if it means seven thousand"},
      {"negative-as-zero", "", "read an oversold SKU as 0 instead of refusing the file"},
      {"sum-duplicates", "", "add up the file's rows for the same SKU"},
      {"skip-invalid", "", "skip bad rows instead of refusing the file"},
  };
  return options;
}

std::span<const Command> commands() {
  constexpr std::size_t any = std::numeric_limits<std::size_t>::max();
  constexpr Option order{"order", "ID", "the order's id; repeating it is safe"};
  constexpr Option buyer{"buyer", "ID", "who buys, for per-buyer limits"};
  constexpr Option ttl{"ttl", "DURATION", "how long the hold lasts from now"};
  static const std::vector<Command> all{
      {"init",
       "[--print-sql]",
       "Create the tables",
       "With --table, creates only the tables for orders. seed does this by itself for the default "
       "table.",
       "stockctl init --db postgresql://shop@db/shop --print-sql",
       {{"print-sql", "", "print the SQL for a DBA instead of running it"}},
       0,
       0,
       run_init,
       unless_previewing},
      {"seed", "[FILE | - | SKU=QTY...]", "Write stock to SQL and load the cache",
       "Reads a CSV file, standard input (-) or pairs. A SKU that exists keeps its quantity, so "
       "seeding twice brings no sold stock back. With no stock given, loads missing cells from "
       "SQL.",
       "stockctl seed stock.csv",
       with_file_options(
           {{"overwrite", "", "give existing SKUs the new quantity (refused over holds)"},
            {"create", "", "allow adding rows to a table of your own"},
            {"dry-run", "", "show old and new quantities, and change nothing"}}),
       0, any, run_seed, unless_previewing},
      {"audit",
       "[SKU...]",
       "Compare the cache with SQL",
       "Safe during a sale. Lists each SKU that is moving (live sales may explain the gap), "
       "missing, "
       "low (stock is hidden), high (too many are admitted), corrupt or negative (SQL is "
       "oversold), and counts those whose cache server is unavailable.",
       "stockctl audit --repair",
       {{"repair", "", "make the cache agree with SQL; SQL is never changed"},
        {"lower-only", "", "with --repair: never raise or load a cell"},
        {"dry-run", "", "with --repair: show old and new quantities, and change nothing"},
        {"fail-on", "LIST", "the statuses that exit with 1, or none",
         "missing,low,high,corrupt,negative"},
        {"settle", "DURATION", "how long a gap must stand still to count as drift", "1"},
        {"prometheus", "", "print metrics for the node exporter's textfile collector"}},
       0,
       any,
       run_audit,
       when_repairing},
      {"show",
       "[SKU...]",
       "List the stock in SQL and in the cache",
       "Also lists the units held and sold through orders.",
       "stockctl show PHONE-128",
       {},
       0,
       any,
       run_show,
       never},
      {"sell",
       "--order ID [--buyer ID] SKU=QTY...",
       "Sell a cart, all or nothing",
       "Repeating it exits with 0 for as long as the order stands.",
       "stockctl sell --order 1001 PHONE-128=1 CABLE=2",
       {order, buyer},
       1,
       any,
       run_sell,
       unless_previewing},
      {"hold",
       "--order ID [--buyer ID] --ttl DURATION SKU=QTY...",
       "Set a cart aside until it is paid",
       "The units come back unless the hold is confirmed in time.",
       "stockctl hold --order 1002 --ttl 15m PHONE-128=1",
       {order, buyer, ttl},
       1,
       any,
       run_hold,
       unless_previewing},
      {"confirm",
       "ID",
       "Sell a hold",
       "Refused once the hold has run out.",
       "stockctl confirm 1002",
       {},
       1,
       1,
       run_confirm,
       unless_previewing},
      {"extend",
       "ID --ttl DURATION",
       "Make a hold last longer",
       "Never shortens a hold.",
       "stockctl extend 1002 --ttl 30m",
       {ttl},
       1,
       1,
       run_extend,
       unless_previewing},
      {"cancel",
       "ID",
       "Release a hold",
       "An unknown id is marked cancelled, so that a delayed order cannot land later. A sold order "
       "needs refund instead.",
       "stockctl cancel 1002",
       {},
       1,
       1,
       run_cancel,
       unless_previewing},
      {"expire",
       "",
       "Release every overdue hold",
       "Prints their ids. They are also released by themselves when their SKU runs short.",
       "stockctl expire",
       {},
       0,
       0,
       run_expire,
       unless_previewing},
      {"refund",
       "ID [--id REFUND_ID SKU=QTY...]",
       "Return a sold order, or part of it, to stock",
       "Each unit returns once, and gives the buyer's allowance back.",
       "stockctl refund 1001 --id return-7 CABLE=1",
       {{"id", "REFUND_ID", "the id of a partial refund; repeating it is safe"}},
       1,
       any,
       run_refund,
       unless_previewing},
      {"restock",
       "--id ID SKU=QTY...",
       "Add units to seeded SKUs",
       "Safe during a sale.",
       "stockctl restock --id delivery-42 PHONE-128=200",
       {{"id", "ID", "the delivery's id; repeating it is safe"}},
       1,
       any,
       run_restock,
       unless_previewing},
      {"order",
       "ID",
       "Show an order",
       "Exits with 1 if there is none.",
       "stockctl order 1001",
       {},
       1,
       1,
       run_order,
       never},
      {"history",
       "SKU",
       "List a SKU's movements",
       "Oldest first, each with the balance after it.",
       "stockctl history PHONE-128",
       {},
       1,
       1,
       run_history,
       never},
      {"rules",
       "SKU [--per-buyer N] [--opens TIME] [--closes TIME] [--clear]",
       "Show or change who may buy a SKU, and when",
       "Rules that are not named stay as they are. The value none removes one rule.",
       "stockctl rules PHONE-128 --per-buyer 2 --opens 2030-11-11T00:00:00+08:00",
       {{"per-buyer", "N", "the units that one buyer may buy since the opening"},
        {"opens", "TIME", "the first moment of the sale"},
        {"closes", "TIME", "the first moment after it"},
        {"clear", "", "remove all rules first"}},
       1,
       1,
       run_rules,
       when_given_a_rule},
      {"completion",
       "",
       "Print the bash completion script",
       "Installed along with stockctl.",
       "source <(stockctl completion)",
       {},
       0,
       0,
       run_completion,
       never},
      {"man",
       "",
       "Print the man page",
       "Installed along with stockctl.",
       "stockctl man | man -l -",
       {},
       0,
       0,
       run_man,
       never},
  };
  return all;
}

}  // namespace stockctl
