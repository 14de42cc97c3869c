#include "stockctl/commands.hpp"

namespace stockctl {
namespace {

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
  constexpr Operands none{0, 0}, at_most_one{0, 1}, one{1, 1}, any{0}, one_or_more{1},
      two_or_more{2};
  constexpr Option order{"order", "ID", "the order's id; repeating it is safe"};
  constexpr Option buyer{"buyer", "ID", "who buys, for per-buyer limits"};
  constexpr Option ttl{"ttl", "DURATION", "how long the hold lasts from now"};
  constexpr Option prometheus{"prometheus", "",
                              "print metrics for the node exporter's textfile collector"};
  static const std::vector<Command> all{
      {"init",
       "[--upgrade] [--events] [--print-sql]",
       "Create or upgrade the tables",
       "With --table, creates only the tables for orders, and records your table so that later "
       "commands need no --table. Before --upgrade, stop every program of release 1.0.",
       "stockctl init --table goods --sku-column code --quantity-column stock",
       run_init,
       none,
       {{"upgrade", "", "migrate tables that release 1.0 made"},
        {"events", "", "record every change of an order, for the events command"},
        {"print-sql", "", "print the SQL for a DBA instead of running it"}}},
      {"seed", "[FILE | - | SKU=QTY... | --only SKU...]", "Write stock to SQL and load the cache",
       "Reads a CSV file, standard input (-) or pairs. A SKU that exists keeps its quantity, so "
       "seeding twice brings no sold stock back. With no stock given, loads missing cells from "
       "SQL.",
       "stockctl seed stock.csv", run_seed, any,
       with_file_options(
           {{"only", "", "load the cells of just these SKUs from SQL"},
            {"overwrite", "", "give existing SKUs the new quantity (during a sale, use count)"},
            {"create", "", "allow adding rows to a table of your own"},
            {"dry-run", "", "show old and new quantities, and change nothing"}})},
      {"show",
       "[SKU...] [--watch | --prometheus]",
       "List the stock in SQL and in the cache",
       "Also lists the units held and sold through orders, each SKU's rules, and whether its sale "
       "is open.",
       "stockctl show PHONE-128 --watch",
       run_show,
       any,
       {{"watch", "", "read the stock again every second, until interrupted"}, prometheus}},
      {"audit",
       "[SKU...]",
       "Compare the cache with SQL",
       "Safe during a sale. Lists each SKU that is moving (live sales may explain the gap), "
       "missing, low (stock is hidden), high (too many are admitted), corrupt, negative (SQL is "
       "oversold) or orphaned (it has orders but no row), and counts those whose cache server is "
       "unavailable.",
       "stockctl audit --repair",
       run_audit,
       any,
       {{"repair", "", "make the cache agree with SQL; SQL is never changed"},
        {"cached-only", "", "a SKU with no cell is not trouble, as behind a gate"},
        {"lower-only", "", "with --repair: never raise or load a cell"},
        {"dry-run", "", "with --repair: show old and new quantities, and change nothing"},
        {"fail-on", "LIST", "the statuses that exit with 1, or none",
         "missing,low,high,corrupt,negative,orphaned"},
        {"settle", "DURATION", "how long a gap is watched; keep it above your slowest commit", "1"},
        prometheus}},
      {"restock", "--id ID FILE | - | SKU=QTY...", "Add units to seeded SKUs",
       "Safe during a sale. If a long file stops part of the way, the same command finishes it.",
       "stockctl restock --id delivery-42 PHONE-128=200", run_restock, one_or_more,
       with_file_options({{"id", "ID", "the delivery's id; repeating it is safe"}})},
      {"adjust",
       "--id ID [--note TEXT] [--create] SKU=+N | SKU=-N ...",
       "Write units off, or move them between SKUs",
       "All or nothing, never below zero, and whatever the rules say. Safe during a sale.",
       "stockctl adjust --id damage-3 --note 'water damage' CABLE=-3",
       run_adjust,
       one_or_more,
       {{"id", "ID", "the adjustment's id; repeating it is safe"},
        {"note", "TEXT", "why, for the SKU's history"},
        {"create", "", "add a row for a SKU that has none"}}},
      {"count", "--id ID [--as-of TIME] [--dry-run] FILE | - | SKU=QTY...",
       "Correct the stock from a stocktake",
       "Give the units that were on hand, held ones included. Only the difference from the books "
       "at that moment is applied, so later sales stay sold. Safe during a sale.",
       "stockctl count --id nightly-11 --as-of 2025-11-11T02:00:00+08:00 stock.csv", run_count,
       one_or_more,
       with_file_options({{"id", "ID", "the count's id; repeating it is safe"},
                          {"as-of", "TIME", "when the units were counted, if not now"},
                          {"dry-run", "", "show the corrections, and change nothing"}})},
      {"rules",
       "SKU [--per-buyer N] [--opens TIME] [--closes TIME] [--clear]",
       "Show or change who may buy a SKU, and when",
       "Rules that are not named stay as they are. The value none removes one rule.",
       "stockctl rules PHONE-128 --per-buyer 2 --opens 2030-11-11T00:00:00+08:00",
       run_rules,
       one,
       {{"per-buyer", "N", "the units that one buyer may buy since the opening"},
        {"opens", "TIME", "the first moment of the sale"},
        {"closes", "TIME", "the first moment after it"},
        {"clear", "", "remove all rules first"}}},
      {"close",
       "SKU... | --all",
       "Stop a sale now",
       "Works even before the opening. Holds can still be confirmed. Prints the commands that undo "
       "it.",
       "stockctl close --all > undo.sh",
       run_close,
       any,
       {{"all", "", "close every SKU in the stock table"}}},
      {"sell",
       "--order ID [--buyer ID] SKU=QTY...",
       "Sell a cart, all or nothing",
       "Repeating it exits with 0 for as long as the order stands.",
       "stockctl sell --order 1001 PHONE-128=1 CABLE=2",
       run_sell,
       one_or_more,
       {order, buyer}},
      {"hold",
       "--order ID [--buyer ID] --ttl DURATION SKU=QTY...",
       "Set a cart aside until it is paid",
       "The units come back unless the hold is confirmed in time.",
       "stockctl hold --order 1002 --ttl 15m PHONE-128=1",
       run_hold,
       one_or_more,
       {order, buyer, ttl}},
      {"amend",
       "ID --id AMEND_ID SKU=QTY...",
       "Change what a hold contains",
       "The lines replace all of the hold's lines. If the change is refused, the hold stands as it "
       "was.",
       "stockctl amend 1002 --id edit-1 PHONE-128=1 CABLE=1",
       run_amend,
       two_or_more,
       {{"id", "AMEND_ID", "the id of this change; repeating it is safe"}}},
      {"extend",
       "ID --ttl DURATION",
       "Make a hold last longer",
       "Never shortens a hold.",
       "stockctl extend 1002 --ttl 30m",
       run_extend,
       one,
       {ttl}},
      {"confirm",
       "ID [--late] | --print-sql",
       "Sell a hold",
       "Refused once the hold has run out, unless --late is given. To confirm inside a transaction "
       "of your own, run the statements of --print-sql there, each with the order's id as its "
       "parameter, and roll back if the first changes no row.",
       "stockctl confirm 1002",
       run_confirm,
       at_most_one,
       {{"late", "", "sell an expired hold too, if the stock and the buyer's limit allow"},
        {"print-sql", "", "print the SQL that confirms a hold, and run nothing"}}},
      {"cancel", "ID", "Release a hold",
       "An unknown id is marked cancelled, so that a delayed order cannot land later. A sold order "
       "needs refund instead.",
       "stockctl cancel 1002", run_cancel, one},
      {"expire", "", "Release every overdue hold",
       "Prints their ids. They are also released by themselves when their SKU runs short.",
       "stockctl expire", run_expire, none},
      {"refund",
       "ID [--id REFUND_ID SKU=QTY...] [--no-restock]",
       "Refund a sold order, or part of it",
       "Each unit returns to stock once, and gives the buyer's allowance back.",
       "stockctl refund 1001 --id return-7 CABLE=1",
       run_refund,
       one_or_more,
       {{"id", "REFUND_ID", "the id of a partial refund; repeating it is safe"},
        {"no-restock", "", "keep the units out of stock, as for damaged goods"}}},
      {"order", "ID", "Show an order", "Exits with 1 if there is none.", "stockctl order 1001",
       run_order, one},
      {"orders",
       "[--buyer ID] [--sku SKU] [--state STATE] [--since TIME] [--until TIME] [--csv]",
       "List orders",
       "Lists the orders that match every filter, by id.",
       "stockctl orders --sku PHONE-128 --state sold --csv",
       run_orders,
       none,
       {{"buyer", "ID", "only this buyer's"},
        {"sku", "SKU", "only those with this SKU"},
        {"state", "STATE", "only those that are held, sold, cancelled, expired or refunded"},
        {"since", "TIME", "only those placed at or after this time"},
        {"until", "TIME", "only those placed before this time"},
        {"csv", "", "print a row for each line, safe to open in a spreadsheet"}}},
      {"history", "SKU", "List a SKU's movements", "Oldest first, each with the balance after it.",
       "stockctl history PHONE-128", run_history, one},
      {"events",
       "[--ack] [--follow]",
       "List the changes of orders that nobody has acknowledged",
       "Needs init --events. Each change comes at least once, and those of one order come in "
       "order.",
       "stockctl events --json --ack --follow",
       run_events,
       none,
       {{"ack", "", "acknowledge what has been printed, so that no reader gets it again"},
        {"follow", "", "wait for more, until interrupted"}}},
      {"prune",
       "--before TIME [--forget-ids] [--dry-run]",
       "Delete the details of old orders",
       "Deletes the movements and buyers of sold and ended orders, and keeps the totals. A pruned "
       "order can no longer be refunded. Its id stays used, unless --forget-ids is given.",
       "stockctl prune --before 2025-01-01T00:00:00Z --dry-run",
       run_prune,
       none,
       {{"before", "TIME", "prune the orders that last changed before this time"},
        {"forget-ids", "", "also forget their ids, so that a repeat would be sold again"},
        {"dry-run", "", "count them, and change nothing"}}},
      {"completion", "", "Print the bash completion script", "Installed along with stockctl.",
       "source <(stockctl completion)", run_completion, none},
      {"man", "", "Print the man page", "Installed along with stockctl.", "stockctl man | man -l -",
       run_man, none},
  };
  return all;
}

}  // namespace stockctl
