// Both kinds of transaction, and a confirm in the shop's own, on each database, against the model
// that `decide` is held to.

#include <random>

#include <stockcas/schema.hpp>

#include "inventory/decide.hpp"
#include "ledger/ledger.hpp"
#include "support/model.hpp"
#include "support/own_connection.hpp"
#include "support/shop.hpp"

namespace model_test {

using namespace stockcas;
using namespace stockcas::detail;
using namespace std::chrono_literals;

/// Runs batches as the commit worker does, but guesses from what it saw some rounds ago.
struct Runner {
  explicit Runner(const TableOptions& options) : ledger(options) {}

  /// Moves everything that is stored `time` into the past, since the database's clock cannot be
  /// set.
  static void let_pass(support::Database& db, std::chrono::milliseconds time) {
    const std::string less = " - " + std::to_string(time.count());
    db.run("UPDATE stockcas_orders SET created_at = created_at" + less +
           ", expires_at = expires_at" + less);
    db.run("UPDATE stockcas_rules SET opens = opens" + less + ", closes = closes" + less);
  }

  Plan run(Commands batch, bool refresh) {
    Scope scope{.skus = {"A", "B"}};
    for (const Command* command : batch) add_to_scope(scope, *command);
    for (const char* buyer : {"x", "y"}) {
      for (const char* sku : {"A", "B"}) scope.purchases.push_back({sku, buyer});
    }
    sort_scope(scope);

    std::optional<Plan> plan;
    session.attempt([&](sql::Connection& connection) {
      if (refresh) seen = ledger.read(connection, scope);
      Snapshot likely{.now = ledger.clock_at(Clock::now()).value_or(Time()),
                      .settings = seen.settings,
                      .stock = seen.stock,
                      .rules = seen.rules};
      for (const Command* command : batch) {
        const auto order = seen.orders.find(command->order_id);
        if (command->changes_order() && order != seen.orders.end()) likely.orders.insert(*order);
      }
      const Time latest = likely.now + 1min;
      auto guessed = guess(likely, latest, batch);
      if (!guessed || !ledger.can_commit_optimistically()) return;
      ++guesses;
      if (ledger.commit_if(connection, guessed->changes, guessed->after, latest, plenty)) {
        plan = std::move(guessed);
      }
    });
    right_guesses += plan.has_value();
    if (plan) return *plan;
    REQUIRE(!session.attempt([&](sql::Connection& connection) {
      plan = decide(ledger.lock_and_read(connection, scope), batch);
      ledger.commit(connection, plan->changes);
      seen.orders.merge(StringMap<StoredOrder>(plan->after.orders));
    }));
    return plan.value_or(Plan());
  }

  Ledger ledger;
  sql::Session session{ledger.database(), sql::Access::write};
  Snapshot seen;
  int guesses = 0;
  int right_guesses = 0;
};

TEST_CASE_FIXTURE(support::Shop,
                  "the optimistic, the locked and the shop's transaction agree with the model" *
                      doctest::test_suite("sql")) {
  seed({{"A", 0}, {"B", 0}});
  enable_events(sql);
  Runner runner(sql);
  Inventory shop({.sql = sql});
  support::OwnConnection own(db, shop);
  std::map<bool, int> own_confirms;
  std::mt19937 random(11);
  const support::Pick pick = [&](int count) { return static_cast<int>(random() % count); };

  for (int sale = 0; sale < 12; ++sale) {
    for (const char* table : {"orders", "movements", "adjustments", "rules", "events"}) {
      db.run(std::string("DELETE FROM stockcas_") + table);
    }
    support::Model model;
    const Quantity stock = plenty + 5 + 5 * sale;
    model.supplied = {{"A", stock}, {"B", stock}};
    db.run("UPDATE stockcas_stock SET available = " + std::to_string(stock));

    // The model's clock is an hour further for each hour that passes, and a little for each round.
    std::chrono::hours passed{};
    for (int round = 0; round < 40; ++round) {
      const auto real_now =
          std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
      if (pick(5) == 0) {
        Runner::let_pass(db, 1h);
        passed += 1h;
        runner.seen = {};
      }
      std::vector<Command> commands(static_cast<std::size_t>(1 + pick(2)));
      std::vector<const Command*> batch;
      for (Command& command : commands) {
        do {
          command = support::any_command(pick, real_now - 30min, 1h);
        } while (command.action > Action::hold && command.action != Action::confirm &&
                 pick(2) == 0);
        command.ttl -= 30min;
        batch.push_back(&command);
      }
      const Plan plan = runner.run(batch, pick(3) == 0);

      model.now = plan.after.now + passed;
      for (Command& command : commands) {
        if (command.rules.opens) *command.rules.opens += passed;
        if (command.rules.closes) *command.rules.closes += passed;
      }
      const auto expected = model.apply(batch);
      for (std::size_t i = 0; i < batch.size(); ++i) {
        REQUIRE(plan.decisions[i].reason == expected[i].reason);
        REQUIRE(plan.decisions[i].state == expected[i].state);
      }
      REQUIRE(db.available("A") == model.stock("A"));

      // The shop's transaction sells exactly the holds that `confirm` would sell. Where that would
      // be a replay or a refusal, it changes nothing.
      if (pick(3) > 0) continue;
      const Command confirm{Action::confirm, std::to_string(pick(12))};
      support::Model confirmed = model;
      const bool sells = confirmed.apply(std::array{&confirm}).at(0).reason == Reason::none &&
                         model.orders.at(confirm.order_id).state == OrderState::held;
      const char* level = std::array{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"}[pick(3)];
      REQUIRE(own.confirm_and_commit(confirm.order_id, level) == sells);
      ++own_confirms[sells];
      if (!sells) continue;
      model = confirmed;
      REQUIRE(shop.events().size() == model.events.size());
    }

    for (const auto& [id, placed] : model.orders) {
      const OrderRecord order = shop.order(id).value_or(OrderRecord());
      CHECK(order.state == placed.state);
      if (order.expires_at) CHECK(*order.expires_at + passed == placed.until);
    }
    for (const char* sku : {"A", "B"}) {
      Quantity balance = stock;
      for (const Movement& movement : shop.history(sku))
        CHECK(movement.balance == (balance += movement.delta));
      CHECK(db.available(sku) == model.stock(sku));
    }
    std::vector<std::pair<std::string, OrderState>> events;
    for (const Event& event : shop.events()) events.emplace_back(event.order_id, event.state);
    CHECK(events == model.events);
  }
  CHECK(std::min(own_confirms[true], own_confirms[false]) > 10);
  if (db.kind() == "sqlite") return;
  CHECK(runner.right_guesses > 10);
  CHECK(runner.guesses > runner.right_guesses + 10);
}

}  // namespace model_test
