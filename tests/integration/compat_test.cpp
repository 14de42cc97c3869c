// What release 1.1 stored opens whole, as does what 1.0 did after its migration, and selling goes
// on. compat/recorded.hpp describes it.

#include <set>
#include <sstream>

#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "compat/recorded.hpp"
#include "counter/routing.hpp"
#include "support/shop.hpp"
#include "support/socket.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;
using recorded::Release;

namespace {

/// Makes doctest run the rest of the test case once for each release.
Release each_release() {
  Release release = Release::v1_0;
  SUBCASE("release 1.0") {}
  SUBCASE("release 1.1") { release = Release::v1_1; }
  return release;
}

struct RecordedCell {
  std::string server;
  std::string key;
  std::string value;
};

constexpr std::string_view recorded_prefix = "sqlite:";

std::vector<RecordedCell> recorded_cells(Release release) {
  std::vector<RecordedCell> cells;
  std::istringstream file(recorded::file(release, "cells.tsv"));
  for (RecordedCell cell; std::getline(file, cell.server, '\t') &&
                          std::getline(file, cell.key, '\t') && std::getline(file, cell.value);) {
    cells.push_back(cell);
  }
  REQUIRE(cells.size() == recorded::stock(release).size());
  return cells;
}

/// Stores the recorded cells byte for byte, under the test's own prefix.
void restore_recorded_cells(const CounterOptions& cache, Release release) {
  const std::string& server = cache.servers.front();
  const auto [host, port] = host_and_port(server);
  const Socket socket = Socket::connect(host, port);
  for (const RecordedCell& cell : recorded_cells(release)) {
    const std::string key = cache.key_prefix + cell.key.substr(recorded_prefix.size());
    if (server.starts_with("redis://")) {
      socket.send("SET " + key + " \"" + cell.value + "\"\r\n");
      REQUIRE(socket.receive() == "+OK\r\n");
    } else {
      socket.send("set " + key + " 0 0 " + std::to_string(cell.value.size()) + "\r\n" + cell.value +
                  "\r\n");
      REQUIRE(socket.receive() == "STORED\r\n");
    }
  }
}

/// The recorded shop, tables and cells. A test runs once for each release and kind of stock table.
struct RecordedShop : Shop {
  void restore() {
    using enum recorded::Table;
    auto which = std::pair(ours, Release::v1_0);
    SUBCASE("1.0, in our table") {}
    SUBCASE("1.0, in a user's table") { which = {users, Release::v1_0}; }
    SUBCASE("1.1, in our table") { which = {ours, Release::v1_1}; }
    SUBCASE("1.1, in a user's table") { which = {users, Release::v1_1}; }
    release = which.second;
    sql = recorded::restore(db, which.first, release);
    if (release == Release::v1_0) REQUIRE(upgrade(sql));
    restore_recorded_cells(cache, release);
  }

  /// Every table, column and index, and the schema's version.
  std::set<std::string> catalogue() {
    std::vector<std::string> queries{"SELECT version FROM stockcas_schema"};
    if (db.kind() == "sqlite") {
      queries.emplace_back("SELECT sql FROM sqlite_master");
    } else {
      const bool postgres = db.kind() == "postgres";
      const std::string here =
          postgres ? " WHERE table_schema = 'public'" : " WHERE table_schema = DATABASE()";
      queries.push_back(
          "SELECT CONCAT(table_name, column_name, data_type) FROM information_schema.columns" +
          here);
      queries.push_back(postgres ? "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'"
                                 : "SELECT index_name FROM information_schema.statistics" + here);
    }
    std::set<std::string> entries;
    for (const std::string& query : queries) {
      for (const auto& row : db.run(query).rows) entries.insert(row.text(0));
    }
    return entries;
  }

  Release release = Release::v1_0;
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(RecordedShop, "recorded orders, rules and history read as they were written") {
  restore();
  Inventory shop = inventory();

  std::vector<OrderLine> odd_lines;
  for (const std::string& sku : recorded::odd_skus()) odd_lines.push_back({sku, 1, 0});
  const std::vector<OrderRecord> orders{
      {"sold", OrderState::sold, "ann", {{"CABLE", 3, 0}, {"PHONE", 2, 0}}},
      {"confirmed", OrderState::sold, "", {{"PHONE", 1, 0}}},
      {"held", OrderState::held, "bob", {{"PHONE", 3, 0}}},
      {"overdue", OrderState::held, "", {{"LAST", 1, 0}}},
      {"cancelled", OrderState::cancelled, "", {{"CABLE", 4, 0}}},
      {"expired", OrderState::expired, "", {{"CABLE", 5, 0}}},
      {"refunded", OrderState::refunded, "", {{"PHONE", 4, 4}}},
      {"part-refunded", OrderState::sold, "", {{"CABLE", 2, 0}, {"PHONE", 5, 2}}},
      {"tombstone", OrderState::cancelled, "", {}},
      {"at-limit", OrderState::sold, "ann", {{"LIMITED", 2, 0}}},
      {"before-reseed", OrderState::sold, "", {{"RESEEDED", 1, 0}}},
      {"订单 1", OrderState::sold, "Zoë", odd_lines}};
  const Time now = std::chrono::system_clock::now();
  for (const OrderRecord& expected : orders) {
    CAPTURE(expected.id);
    const OrderRecord found = shop.order(expected.id).value_or(OrderRecord{});
    CHECK(found.id == expected.id);
    CHECK(found.state == expected.state);
    CHECK(found.buyer == expected.buyer);
    CHECK(found.lines == expected.lines);
    CHECK(std::chrono::abs(now - found.created_at) < 1h);
    CHECK(found.expires_at.has_value() == (expected.state == OrderState::held));
    CHECK((found.expires_at > now) == (expected.id == "held"));
  }

  const Time past = std::chrono::sys_days(2020y / 1 / 1);
  const Time future = std::chrono::sys_days(2199y / 1 / 1);
  CHECK(shop.rules("LIMITED") == Rules{2, past, future});
  CHECK(shop.rules("SOON") == Rules{.opens = future});
  CHECK(shop.rules("OVER") == Rules{.closes = past});
  CHECK(shop.rules("PHONE") == Rules{});

  const auto history = [&](const std::string& sku) {
    std::ostringstream text;
    for (const Movement& entry : shop.history(sku)) {
      text << to_string(entry.kind) << ' ' << entry.order_id << '/' << entry.adjustment_id << ' '
           << entry.delta << ' ' << entry.balance.value_or(-1) << "; ";
    }
    return text.str();
  };
  CHECK(history("PHONE") ==
        "sell sold/ -2 98; hold confirmed/ -1 97; confirm confirmed/ 0 97; hold held/ -3 94; "
        "sell refunded/ -4 90; refund refunded/ 4 94; sell part-refunded/ -5 89; "
        "refund part-refunded/return-1 2 91; restock /delivery-1 10 101; ");
  CHECK(history("CABLE") ==
        "sell sold/ -3 47; hold cancelled/ -4 43; cancel cancelled/ 4 47; hold expired/ -5 42; "
        "expire expired/ 5 47; sell part-refunded/ -2 45; restock /delivery-1 20 65; ");
  CHECK(history("RESEEDED") == "sell before-reseed/ -1 2; seed / 6 8; ");
}

TEST_CASE_FIXTURE(RecordedShop, "recorded tables and cells pass an audit, with the same totals") {
  restore();
  Audited items = audit();
  CHECK(items.size() == recorded::stock(release).size());
  StockTable table(sql);
  for (const auto& line : recorded::stock(release)) {
    CAPTURE(line.first);
    const AuditItem& item = items[line.first];
    CHECK(item.status == AuditStatus::ok);
    CHECK(item.sql == line.second);
    CHECK(item.cache.available() == line.second);
    CHECK(item.ledger.value_or(LedgerTotals{}).external == 0);
    CHECK(table.peek(line.first).available() == line.second);
  }
  const LedgerTotals phones = items["PHONE"].ledger.value_or(LedgerTotals{});
  CHECK(phones.held == 3);
  CHECK(phones.sold == 6);
  CHECK(!items["UNTOUCHED"].ledger);
}

TEST_CASE_FIXTURE(RecordedShop, "a call that an earlier release answered is still a replay") {
  restore();
  Inventory shop = inventory();
  for (const OrderResult& result :
       {shop.sell({"sold", {{"PHONE", 2}, {"CABLE", 3}}, "ann"}),
        shop.hold({"held", {{"PHONE", 3}}, "bob"}, 1h), shop.confirm("confirmed"),
        shop.cancel("cancelled"), shop.refund("refunded"),
        shop.refund("part-refunded", "return-1", {{"PHONE", 2}}),
        shop.restock("delivery-1", {{"PHONE", 10}, {"CABLE", 20}})}) {
    CHECK(result.reason() == Reason::none);
    CHECK(result.replay());
  }
  CHECK(shop.sell({"sold", {{"PHONE", 1}}, "ann"}).reason() == Reason::id_conflict);
  CHECK(shop.refund("part-refunded", "return-1", {{"PHONE", 1}}).reason() == Reason::id_conflict);
  CHECK(shop.restock("delivery-1", {{"PHONE", 1}}).reason() == Reason::id_conflict);
  CHECK(shop.sell({"tombstone", {{"PHONE", 1}}}).reason() == Reason::cancelled);
  CHECK(shop.sell({"refunded", {{"PHONE", 4}}}).reason() == Reason::refunded);
  CHECK(shop.confirm("expired").reason() == Reason::expired);
  CHECK(shop.confirm("overdue").reason() == Reason::expired);
  CHECK(audit()["PHONE"].sql == 101);
}

TEST_CASE_FIXTURE(RecordedShop,
                  "the sale goes on in recorded tables, and their schema is untouched") {
  restore();
  const std::set<std::string> before = catalogue();
  CHECK(!init(sql));
  const SeedReport seeded = seed({{"PHONE", 100}, {"NEW", 2}}, {.create = true});
  CHECK(seeded.kept == 1);
  CHECK(seeded.created == 1);
  CHECK(seed({{"PHONE", 1}}, {.overwrite = true}).blocked_by_holds.size() == 1);
  CHECK(seed({{"RESEEDED", 4}}, {.overwrite = true}).overwritten == 1);

  auto expected = recorded::stock(release);
  {
    Inventory shop = inventory();
    CHECK(shop.sell({"a", {{"LAST", 1}}}).applied());  // the overdue hold's unit
    CHECK(shop.sell({"b", {{"LAST", 1}}}).reason() == Reason::insufficient);
    CHECK(shop.sell({"c", {{"LIMITED", 1}}, "ann"}).reason() == Reason::over_limit);
    CHECK(shop.sell({"d", {{"LIMITED", 2}}, "bob"}).applied());
    CHECK(shop.sell({"e", {{"SOON", 1}}}).reason() == Reason::not_open);
    CHECK(shop.sell({"f", {{"OVER", 1}}}).reason() == Reason::closed);
    CHECK(shop.set_rules("OVER", {}).applied());
    CHECK(shop.sell({"f", {{"OVER", 1}, {"NEW", 1}}}).applied());
    CHECK(shop.hold({"g", {{"CABLE", 9}}}, 1h).applied());
    CHECK(shop.cancel("g").applied());
    CHECK(shop.extend("held", 48h).applied());
    CHECK(shop.confirm("held").applied());
    CHECK(shop.refund("part-refunded", "return-2", {{"PHONE", 4}}).reason() == Reason::over_refund);
    CHECK(shop.refund("part-refunded").state() == OrderState::refunded);
    CHECK(shop.refund("订单 1").applied());
    CHECK(shop.restock("delivery-2", {{"CABLE", 3}}).applied());
    CHECK(shop.expire().applied());
  }
  expected["LIMITED"] = 6;
  expected["OVER"] = 4;
  expected["NEW"] = 1;
  expected["RESEEDED"] = 4;
  expected["PHONE"] = 104;
  expected["CABLE"] = 70;
  for (const std::string& sku : recorded::odd_skus()) expected[sku] = 9;

  Audited items = audit();
  for (const auto& line : expected) {
    CAPTURE(line.first);
    CHECK(items[line.first].status == AuditStatus::ok);
    CHECK(items[line.first].sql == line.second);
  }
  CHECK(catalogue() == before);
}

TEST_CASE_FIXTURE(Shop, "1.1's amends, counts, notes, events and pruned totals read as written") {
  recorded::restore(db, recorded::Table::users, Release::v1_1);  // the table is on record
  Inventory shop = inventory();
  std::ostringstream history;
  for (const Movement& entry : shop.history("EXTRA")) {
    history << to_string(entry.kind) << ' ' << entry.delta << entry.note << "; ";
  }
  CHECK(history.str() ==
        "hold -1; amend -3; expire 4; confirm_late -4; refund 1; write_off -1; "
        "adjust -2water damage; count -1; ");
  std::vector<OrderChange> changes;
  for (const Event& event : shop.events()) {
    if (event.order_id == "late") changes.push_back(event.change);
  }
  using enum OrderChange;
  CHECK(changes == std::vector{hold, amend, expire, confirm, refund});
  CHECK(audit()["EXTRA"].ledger.value_or(LedgerTotals()).sold == 6);

  CHECK(shop.amend("late", "edit-1", {{"EXTRA", 4}}).replay());
  CHECK(shop.refund("late", "broken-1", {{"EXTRA", 1}}, {}, Restock::no).replay());
  CHECK(shop.adjust("damage-1", {{"EXTRA", -2}}, "water damage").replay());
  CHECK(shop.count("shelf-1", {{"EXTRA", 30}}).replay());
  const Time long_ago = std::chrono::sys_days(2020y / 1 / 1);
  CHECK(shop.count("shelf-0", {{"EXTRA", 9}}, long_ago).reason() == Reason::too_old);
  CHECK(shop.acknowledge(shop.events()).applied());
  CHECK(prune(sql, Time::max()).orders > 0);
  CHECK(audit()["EXTRA"].ledger.value_or(LedgerTotals()).sold == 6);
}

TEST_SUITE_END();

TEST_SUITE_BEGIN("counter");

TEST_CASE("recorded cells are found under the same keys, and can be sold from") {
  const Release release = each_release();
  const CounterOptions options = cache_options();
  restore_recorded_cells(options, release);
  Counter counter(options);
  for (const auto& line : recorded::stock(release)) {
    CAPTURE(line.first);
    CHECK(counter.restock(line.first, 2).available() == line.second + 2);
    CHECK(counter.take(line.first, 1).available() == line.second + 1);
  }
}

TEST_CASE("each SKU is routed to the server on which it was recorded") {
  const Release release = each_release();
  std::map<std::string, std::string> server_of_key;
  std::set<std::string> distinct;
  for (const RecordedCell& cell : recorded_cells(release)) {
    server_of_key[cell.key] = cell.server;
    distinct.insert(cell.server);
  }
  const std::vector servers(distinct.begin(), distinct.end());
  REQUIRE(servers.size() == 4);
  std::vector<std::uint64_t> hashes;
  for (const std::string& server : servers) {
    hashes.push_back(detail::stable_hash(detail::parse_address(server).name));
  }
  for (const auto& [sku, quantity] : recorded::stock(release)) {
    CHECK(servers[detail::route(hashes, sku)] ==
          server_of_key[detail::key_for(recorded_prefix, sku)]);
  }
}

TEST_SUITE_END();
