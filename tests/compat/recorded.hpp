#pragma once

// A shop as release 1.0 left it, on schema 1, or as 1.1 did, for any test that needs an old
// database. `run_sale` in record.sh lists the commands that made it.
//
//   order           state      buyer  lines
//   sold            sold       ann    CABLE=3 PHONE=2
//   confirmed       sold              PHONE=1
//   held            held       bob    PHONE=3, with almost a day to go
//   overdue         held              LAST=1, run out but not released
//   cancelled       cancelled         CABLE=4
//   expired         expired           CABLE=5
//   refunded        refunded          PHONE=4
//   part-refunded   sold              CABLE=2 PHONE=5, of which refund "return-1" took PHONE=2
//   tombstone       cancelled
//   at-limit        sold       ann    LIMITED=2, which is the limit for each buyer
//   before-reseed   sold              RESEEDED=1, before the SKU was overwritten with 8
//   订单 1          sold       Zoë    one of each of `odd_skus`
//
// Restock "delivery-1" added CABLE=20 PHONE=10. SOON has not opened, and OVER has closed.
//
// Release 1.1 has events on, and the SKU EXTRA as well, on which `run_later_sale` tries all that
// was new in that release. Its order "pruned" has been pruned, and "late" is sold.

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include <stockcas/ids.hpp>
#include <stockcas/table_options.hpp>

#include "support/database.hpp"

namespace recorded {

enum class Release { v1_0, v1_1 };

/// Where the shop keeps its stock: in stockcas_stock, or in goods(code, units, revision, title).
enum class Table { ours, users };

inline std::string file(Release release, const std::string& name) {
  return support::read_file((release == Release::v1_0 ? COMPAT_DIR "/1.0/" : COMPAT_DIR "/1.1/") +
                            name);
}

/// In byte order. One is as long as a SKU may be.
inline std::vector<std::string> odd_skus() {
  std::string longest;
  while (longest.size() < 128) longest += "é";
  return {"007", R"(O'Brien "5\8" 100%)", "phone", "~tilde", longest, "茶 壶"};
}

/// The units available of every SKU.
inline std::map<std::string, stockcas::Quantity> stock(Release release) {
  std::map<std::string, stockcas::Quantity> stock{
      {"CABLE", 65},  {"LAST", 0},     {"LIMITED", 8}, {"OVER", 5},
      {"PHONE", 101}, {"RESEEDED", 8}, {"SOON", 5},    {"UNTOUCHED", 9'007'199'254'740'993}};
  for (const std::string& sku : odd_skus()) stock[sku] = 8;
  if (release == Release::v1_1) stock["EXTRA"] = 30;
  return stock;
}

/// Restores the shop into the empty `db`, and returns the options with which it was opened.
/// Orders and movements are moved in time so that the last was a minute ago; otherwise the live
/// hold would have run out a day after the recording.
inline stockcas::TableOptions restore(support::Database& db, Table table = Table::ours,
                                      Release release = Release::v1_0) {
  const std::string dump =
      file(release, db.kind() + (table == Table::ours ? ".sql" : "-own-table.sql"));
  for (std::size_t start = 0, end = 0; (end = dump.find(";\n", start)) != std::string::npos;) {
    db.run(dump.substr(start, end - start));
    start = end + 2;
  }

  const auto minute_ago = std::chrono::floor<std::chrono::milliseconds>(
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::minutes(1));
  const auto last = db.number("SELECT MAX(created_at) FROM stockcas_movements").value_or(0);
  const std::string shift = " + " + std::to_string(minute_ago.count() - last);
  db.run("UPDATE stockcas_movements SET created_at = created_at" + shift);
  db.run("UPDATE stockcas_orders SET created_at = created_at" + shift +
         ", expires_at = expires_at" + shift);

  stockcas::TableOptions options = db.options();
  if (table == Table::users) {
    options.table = "goods";
    options.sku_column = "code";
    options.quantity_column = "units";
    options.version_column = "revision";
  }
  return options;
}

}  // namespace recorded
