// program_1_0 CACHE KEY_PREFIX SQLITE_FILE
//
// A user's program, written against release 1.0. It uses every public function, field and option,
// in the ways that a later release breaks most easily: aggregates filled by position, and `{}` as
// an argument. If it stops compiling or passing, fix the library and leave this file alone.

#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>
#include <type_traits>

#include <stockcas/audit.hpp>
#include <stockcas/counter.hpp>
#include <stockcas/errors.hpp>
#include <stockcas/ids.hpp>
#include <stockcas/inventory.hpp>
#include <stockcas/limits.hpp>
#include <stockcas/options.hpp>
#include <stockcas/orders.hpp>
#include <stockcas/outcome.hpp>
#include <stockcas/schema.hpp>
#include <stockcas/seed.hpp>
#include <stockcas/stats.hpp>
#include <stockcas/stock_table.hpp>
#include <stockcas/table_options.hpp>

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)

using namespace stockcas;
using namespace std::chrono_literals;

namespace {

std::atomic<int> failures = 0;

void expect(bool holds, const char* text, int line) {
  if (holds) return;
  std::cerr << "line " << line << ": " << text << '\n';
  ++failures;
}

template <class Exception, class Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

/// Starts an asynchronous call, and waits for its result.
template <class Result, class Start>
Result awaited(Start start) {
  const auto promise = std::make_shared<std::promise<Result>>();
  auto future = promise->get_future();
  start([promise](Result result) { promise->set_value(std::move(result)); });
  return future.get();
}

static_assert(std::is_same_v<Quantity, std::int64_t>);
static_assert(std::is_same_v<Time, std::chrono::system_clock::time_point>);
static_assert(std::is_base_of_v<std::runtime_error, Error> &&
              std::is_base_of_v<Error, ConfigError> && std::is_base_of_v<Error, UnavailableError> &&
              std::is_base_of_v<Error, InDoubtError>);
static_assert(std::is_move_constructible_v<Counter> && std::is_move_assignable_v<Counter> &&
              std::is_move_constructible_v<StockTable> && std::is_move_assignable_v<StockTable> &&
              std::is_move_constructible_v<Inventory> && std::is_move_assignable_v<Inventory>);
static_assert(limits::id_bytes >= 128 && limits::key_prefix_bytes >= 64 &&
              limits::cart_lines >= 100 && limits::pending_calls >= 65'536 &&
              limits::timeout >= 24h && limits::hold_ttl >= std::chrono::days(366));

/// The enumerators are numbered from 0 in this order, and have these names.
template <class Enum>
bool named(std::initializer_list<Enum> values, std::string_view names) {
  std::string found;
  int number = 0;
  for (const Enum value : values) {
    if (static_cast<int>(value) != number++) return false;
    found += (found.empty() ? "" : " ") + std::string(to_string(value));
  }
  return found == names;
}

void use_enumerations() {
  EXPECT(named({Effect::applied, Effect::not_applied, Effect::in_doubt},
               "applied not_applied in_doubt"));
  using enum Reason;
  EXPECT(named(
      {none,          insufficient,  not_seeded,  already_seeded, stale_receipt, overflow,
       corrupt,       contended,     overloaded,  timed_out,      unavailable,   shutting_down,
       misconfigured, rejected,      id_conflict, unknown_order,  cancelled,     expired,
       refunded,      already_sold,  not_sold,    over_refund,    not_open,      closed,
       over_limit,    buyer_required},
      "none insufficient not_seeded already_seeded stale_receipt overflow corrupt "
      "contended overloaded timed_out unavailable shutting_down misconfigured rejected "
      "id_conflict unknown_order cancelled expired refunded already_sold not_sold "
      "over_refund not_open closed over_limit buyer_required"));
  EXPECT(named({OrderState::held, OrderState::sold, OrderState::cancelled, OrderState::expired,
                OrderState::refunded},
               "held sold cancelled expired refunded"));
  EXPECT(
      named({MovementKind::sell, MovementKind::hold, MovementKind::confirm, MovementKind::cancel,
             MovementKind::expire, MovementKind::refund, MovementKind::restock, MovementKind::seed},
            "sell hold confirm cancel expire refund restock seed"));
  EXPECT(
      named({SeedAction::created, SeedAction::overwritten, SeedAction::kept, SeedAction::skipped},
            "created overwritten kept skipped"));
  EXPECT(named(
      {AuditStatus::ok, AuditStatus::moving, AuditStatus::missing, AuditStatus::low,
       AuditStatus::high, AuditStatus::corrupt, AuditStatus::negative, AuditStatus::unavailable},
      "ok moving missing low high corrupt negative unavailable"));
}

// Each field gets a value of its own, so that one which has moved is noticed.
void fill_options_by_position() {
  const Log log = [](LogLevel level, std::string_view message) {
    std::cerr << (level == LogLevel::info ? "info: " : "warning: ") << message << '\n';
  };
  static_assert(LogLevel::info < LogLevel::warning);
  const Backoff backoff{1us, 2us, 3};
  EXPECT(backoff.min == 1us && backoff.max == 2us && backoff.max_attempts == 3);
  EXPECT(CallOptions{4ms}.timeout == 4ms);

  const CounterOptions cache{{"a"}, "b", 1ms, 2ms, backoff, 4, 5, log};
  EXPECT(cache.servers.at(0) == "a" && cache.key_prefix == "b" && cache.timeout == 1ms &&
         cache.io_timeout == 2ms && cache.backoff.max_attempts == 3 && cache.connections == 4 &&
         cache.max_pending == 5 && cache.log);
  const TableOptions sql{"a", "b", "c", "d", "e", "f", 1ms, 2ms, backoff, 4, 5, log};
  EXPECT(sql.database == "a" && sql.table == "b" && sql.sku_column == "c" &&
         sql.quantity_column == "d" && sql.version_column == "e" && sql.table_prefix == "f" &&
         sql.timeout == 1ms && sql.io_timeout == 2ms && sql.backoff.max_attempts == 3 &&
         sql.connections == 4 && sql.max_pending == 5 && sql.log);
  const InventoryOptions both{cache, sql};
  EXPECT(both.cache.key_prefix == "b" && both.sql.database == "a");

  const HistoryOptions history{1, 2};
  EXPECT(history.after == 1 && history.limit == 2);
  const SeedOptions seeding{true, false, false, [](const SeedItem&) {}};
  EXPECT(seeding.overwrite && seeding.on_item && SeedOptions{false, true}.create &&
         SeedOptions{false, false, true}.dry_run);
  const AuditOptions auditing{{"a"}, true, false, 1ms, [](const AuditItem&) {}};
  EXPECT(auditing.skus.at(0) == "a" && auditing.repair && !auditing.lower_only &&
         auditing.settle == 1ms && auditing.on_item);

  // The defaults that say where a program's data is.
  EXPECT(CounterOptions{}.key_prefix == "stock:" && TableOptions{}.database == "stock.db" &&
         TableOptions{}.table_prefix == "stockcas_" && TableOptions{}.sku_column == "sku" &&
         TableOptions{}.quantity_column == "available");
}

// Users make results too, in the fakes of their own tests.
void fill_records_by_position() {
  const Time one{1s};
  const Time two{2s};
  const Order order{"a", {{"b", 1}}, "c", true};
  EXPECT(order.id == "a" && order.lines.at(0) == Line{.sku = "b", .quantity = 1} &&
         order.buyer == "c" && order.first_attempt);
  EXPECT(Rules{3, one, two} == Rules{.per_buyer = 3, .opens = one, .closes = two});
  const OrderRecord record{"a", OrderState::sold, "b", {{"c", 2, 1}}, one, two};
  EXPECT(record.id == "a" && record.state == OrderState::sold && record.buyer == "b" &&
         record.lines.at(0) == OrderLine{.sku = "c", .quantity = 2, .refunded = 1} &&
         record.created_at == one && record.expires_at == two);
  const Movement entry{1, "a", MovementKind::refund, "b", "c", 2, 3, one};
  EXPECT(entry.id == 1 && entry.sku == "a" && entry.kind == MovementKind::refund &&
         entry.order_id == "b" && entry.adjustment_id == "c" && entry.delta == 2 &&
         entry.balance == 3 && entry.created_at == one);

  const Stats stats{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13};
  EXPECT(stats.attempts == 1 && stats.conflicts == 2 && stats.batched == 3 &&
         stats.largest_batch == 4 && stats.applied == 5 && stats.not_applied == 6 &&
         stats.in_doubt == 7 && stats.insufficient == 8 && stats.contended == 9 &&
         stats.overloaded == 10 && stats.timed_out == 11 && stats.unavailable == 12 &&
         stats.pending == 13);
  const InventoryStats all{{1}, {2}, {3}, {4}, 5, 6, 7, 8};
  EXPECT(all.calls.attempts == 1 && all.cache.attempts == 2 && all.probes.attempts == 3 &&
         all.commits.attempts == 4 && all.replays == 5 && all.sql_statements == 6 &&
         all.cells_loaded == 7 && all.holds_expired == 8);

  const Outcome doubt(Effect::in_doubt, Reason::timed_out, "a");
  EXPECT(doubt.effect() == Effect::in_doubt && doubt.reason() == Reason::timed_out &&
         doubt.detail() == "a" && !doubt.applied() && !Outcome().applied());
  EXPECT(!StockResult().available() && TakeResult(doubt, 1).available() == 1);
  EXPECT(!OrderResult().state() && OrderResult(doubt).reason() == Reason::timed_out);
  EXPECT(ExpireResult(doubt, {"a"}).released().at(0) == "a" && Receipt().quantity() == 0);

  const SeedItem item{"a", SeedAction::overwritten, 1, 2};
  EXPECT(item.sku == "a" && item.action == SeedAction::overwritten && item.before == 1 &&
         item.after == 2);
  const SeedReport seeded{1, 2, 3, 4, 5, 6, {"a"}};
  EXPECT(seeded.created == 1 && seeded.overwritten == 2 && seeded.kept == 3 &&
         seeded.skipped == 4 && seeded.cells_loaded == 5 && seeded.cells_differing == 6 &&
         seeded.blocked_by_holds.at(0) == "a");
  const LedgerTotals totals{1, 2, 3, 4};
  EXPECT(totals.held == 1 && totals.sold == 2 && totals.external == 3 &&
         totals.unbalanced_orders == 4);
  const AuditItem found{{"a", 1, StockResult(doubt, 2), totals}, AuditStatus::low, true, false};
  EXPECT(found.sku == "a" && found.sql == 1 && found.cache.available() == 2 && found.ledger &&
         found.status == AuditStatus::low && found.repairable && !found.repaired);
  const AuditReport report{1, {{AuditStatus::low, 2}}, {{AuditStatus::low, 3}}, 4, 5, 6};
  EXPECT(report.checked == 1 && report.found.at(AuditStatus::low) == 2 &&
         report.unrepaired.at(AuditStatus::low) == 3 && report.repairable == 4 &&
         report.repaired == 5 && report.skipped == 6);
}

// A new overload would make one of these ambiguous. They need only compile.
template <class Cache = Counter, class Table = StockTable, class Shop = Inventory>
constexpr bool takes_empty_braces = requires(Cache counter, Table table, Shop shop) {
  counter.take({}, {}, {});
  counter.put_back({}, {});
  counter.async_take({}, {}, {}, {});
  counter.async_put_back({}, {}, {});
  counter.peek({}, {});
  counter.load({}, {}, {});
  counter.restock({}, {}, {});
  counter.raise_to({}, {}, {});
  counter.lower_to({}, {}, {});
  counter.erase({}, {});
  counter.peek_many({}, {});
  counter.load_many({}, {});
  counter.ping({});
  Table({}, {});
  table.take({}, {}, {});
  table.restock({}, {}, {});
  table.peek({}, {});
  shop.sell({}, {});
  shop.hold({}, {}, {});
  shop.async_sell({}, {}, {});
  shop.async_hold({}, {}, {}, {});
  shop.confirm({}, {});
  shop.extend({}, {}, {});
  shop.cancel({}, {});
  shop.expire({});
  shop.refund({}, {});
  shop.refund({}, {}, {});
  shop.refund({}, {}, {}, {});
  shop.restock({}, {}, {});
  shop.set_rules({}, {}, {});
  shop.peek({}, {});
  shop.order({}, {});
  shop.rules({}, {});
  shop.history({}, {});
  shop.history({}, {}, {});
  init({});
  schema_sql({});
  seed({}, counter, {}, {});
  seed_cache({}, counter, {});
  show({}, counter, {}, {});
  audit({}, counter, {});
  id_problem({});
  printable({});
};
static_assert(takes_empty_braces<>);

void use_counter(Counter& counter) {
  EXPECT(counter.ping().applied());
  EXPECT(counter.peek("LAMP").reason() == Reason::not_seeded);
  EXPECT(counter.load("LAMP", 3).available() == 3);
  EXPECT(counter.load("LAMP", 9, {}).reason() == Reason::already_seeded);
  const TakeResult taken = counter.take("LAMP", 2, {30s});
  EXPECT(taken.available() == 1 && taken.receipt().sku() == "LAMP" &&
         taken.receipt().quantity() == 2);
  const TakeResult refused = counter.take("LAMP", 2);
  EXPECT(refused.reason() == Reason::insufficient);
  EXPECT(throws<std::logic_error>([&] { (void)refused.receipt(); }));
  EXPECT(counter.put_back(taken.receipt()).available() == 3);

  const auto later =
      awaited<TakeResult>([&](auto done) { counter.async_take("LAMP", 1, {}, done); });
  EXPECT(later.available() == 2);
  EXPECT(awaited<StockResult>([&](auto done) {
           counter.async_put_back(later.receipt(), {}, done);
         }).available() == 3);

  EXPECT(counter.restock("LAMP", 2).available() == 5);
  EXPECT(counter.raise_to("LAMP", 8).available() == 8);
  EXPECT(counter.lower_to("LAMP", 4).available() == 4);
  EXPECT(counter.load_many({{"BULB", 1}, {"SHADE", 2}}).at(1).applied());
  EXPECT(counter.peek_many({"LAMP", "BULB", "SHADE"}).at(2).available() == 2);
  EXPECT(counter.peek_many({}).empty());
  EXPECT(counter.erase("LAMP").applied());
  EXPECT(counter.stats().insufficient == 1);

  EXPECT(throws<std::invalid_argument>([&] { (void)counter.take("", 1); }));
  EXPECT(throws<ConfigError>([] { const Counter unusable(CounterOptions{}); }));
  EXPECT(id_problem("") && !id_problem("茶 壶") && printable("a\n") == "a\\x0a");
}

void use_admin(const TableOptions& sql, Counter& counter) {
  EXPECT(throws<ConfigError>([&] { const StockTable missing(sql); }));
  EXPECT(schema_sql(sql).find("stockcas_stock") != std::string::npos);
  EXPECT(init(sql) && !init(sql));
  EXPECT(seed(sql, counter, {{"DESK", 1}}, {.dry_run = true}).created == 1);
  EXPECT(seed(sql, counter, {{"DESK", 1}, {"CHAIR", 10}, {"RUG", 5}}).cells_loaded == 3);
  SeedItem item;
  seed(sql, counter, {{"DESK", 9}},
       {.overwrite = true, .on_item = [&](const SeedItem& seeded) { item = seeded; }});
  EXPECT(item.action == SeedAction::overwritten && item.before == 1 && item.after == 9);
  EXPECT(counter.erase("DESK").applied() && seed_cache(sql, counter).cells_loaded == 1);

  for (const Guard guard : {Guard::state, Guard::version, Guard::row_lock}) {
    StockTable table(sql, guard);
    EXPECT(table.take("DESK", 3).applied());
    EXPECT(table.take("DESK", 99, {}).reason() == Reason::insufficient);
    EXPECT(table.restock("DESK", 1).applied() && table.stats().applied == 2);
  }
  EXPECT(StockTable(sql).peek("DESK").available() == 3);

  StockLevel level;
  show(sql, counter, {"DESK"}, [&](const StockLevel& shown) { level = shown; });
  EXPECT(level.sql == 3 && level.cache.available() == 9);
  EXPECT(level.ledger.value_or(LedgerTotals()).sold == 0);
  const AuditReport report = audit(sql, counter, {.repair = true, .settle = 10ms});
  EXPECT(report.checked == 3 && report.found.at(AuditStatus::high) == 1 && report.repaired == 1);
  EXPECT(audit(sql, counter).found.at(AuditStatus::ok) == 3);
}

void use_inventory(const InventoryOptions& options) {
  Inventory shop(options);
  const Order first{"1", {{"CHAIR", 2}, {"RUG", 1}}, "ann", true};
  EXPECT(shop.sell(first).state() == OrderState::sold);
  EXPECT(shop.sell({"1", first.lines, "ann"}, {}).replay());
  const OrderResult refused = shop.sell({"2", {{"RUG", 9}}});
  EXPECT(refused.reason() == Reason::insufficient && refused.sku() == "RUG");

  const OrderResult held = shop.hold({"3", {{"CHAIR", 1}}}, 1h);
  EXPECT(held.state() == OrderState::held && held.expires_at());
  EXPECT(shop.extend("3", 2h).expires_at() > held.expires_at());
  EXPECT(shop.confirm("3").applied() && shop.cancel("3").reason() == Reason::already_sold);
  EXPECT(awaited<OrderResult>([&](auto done) {
           shop.async_hold({"4", {{"CHAIR", 1}}}, 1h, {}, done);
         }).applied());
  EXPECT(shop.cancel("4", {}).state() == OrderState::cancelled);
  EXPECT(awaited<OrderResult>([&](auto done) {
           shop.async_sell({"5", {{"CHAIR", 1}}}, {}, done);
         }).applied());
  const ExpireResult expired = shop.expire();
  EXPECT(expired.applied() && expired.released().empty());

  EXPECT(shop.refund("1", "return-1", {{"CHAIR", 1}}).state() == OrderState::sold);
  EXPECT(shop.refund("1", "return-2", {{"CHAIR", 1}}, {30s}).applied());
  EXPECT(shop.refund("1").state() == OrderState::refunded);
  EXPECT(shop.refund("3", {}).applied() && shop.refund("5", {30s}).applied());
  EXPECT(shop.refund("5", {.timeout = 30s}).replay());
  EXPECT(shop.restock("delivery-1", {{"RUG", 2}}).applied());

  EXPECT(shop.set_rules("RUG", {1}).applied() && shop.rules("RUG").per_buyer == 1);
  EXPECT(shop.sell({"6", {{"RUG", 1}}}).reason() == Reason::buyer_required);
  EXPECT(shop.set_rules("RUG", {}).applied() && shop.rules("RUG", {}) == Rules{});

  EXPECT(shop.peek("DESK").available() == 3);
  EXPECT(!shop.order("2") && shop.order("1").value_or(OrderRecord{}).lines.at(0).refunded == 2);
  const std::vector<Movement> history = shop.history("RUG");
  EXPECT(history.size() == 3 && history.at(2).balance == 7);
  EXPECT(shop.history("RUG", {history.at(0).id, 1}).at(0).kind == MovementKind::refund);
  EXPECT(shop.stats().replays == 2);

  EXPECT(Inventory({{}, options.sql}).sell({"7", {{"RUG", 7}}}).applied());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return EXIT_FAILURE;
  const InventoryOptions options{{{argv[1]}, argv[2], 30s, 10s}, {argv[3]}};
  use_enumerations();
  fill_options_by_position();
  fill_records_by_position();
  Counter counter(options.cache);
  use_counter(counter);
  use_admin(options.sql, counter);
  use_inventory(options);
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
