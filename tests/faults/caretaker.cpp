// What an operator does to the inventory: before the sale, and over and over during it.

#include <algorithm>
#include <optional>
#include <stdexcept>

#include <stockcas/audit.hpp>
#include <stockcas/schema.hpp>
#include <stockcas/seed.hpp>

#include "faults/actor.hpp"
#include "faults/customer.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

std::vector<stockcas::Line> opening_stock() {
  std::vector<stockcas::Line> lines;
  for (const auto& [sku, product] : catalogue()) lines.push_back({sku, product.seeded});
  return lines;
}

void keep_repairing(const Actor& actor) {
  const stockcas::InventoryOptions options = actor.role.options();
  stockcas::Counter counter(options.cache);
  const auto chore = [](const std::string& name, const auto& work) {
    if (attempt(work)) record(tally_line("admin: " + name));
    std::this_thread::sleep_for(50ms);
  };
  while (!actor.stopping()) {
    chore("seed", [&] { (void)seed(options.sql, counter, opening_stock()); });
    chore("seed", [&] { (void)seed_cache(options.sql, counter); });
    chore("audit", [&] { (void)audit(options.sql, counter, {.repair = true, .settle = 200ms}); });
  }
}

/// The cut-offs are so recent that retries, refunds and counts meet them.
void keep_pruning(Actor& actor) {
  Dice dice(actor.role.seed, actor.role.name + "-prune");
  stockcas::TableOptions sql = actor.role.options().sql;
  sql.timeout = 20s;  // so that it goes on after an outage
  while (!actor.stopping()) {
    const Moment start = now();
    const Request request{.action = "prune", .as_of = start - dice.milliseconds(300, 3000)};
    actor.call(api::admin, request, [&] {
      const bool finished = attempt([&] { prune(sql, request.as_of); });
      return finished ? Answer{"applied", "none"} : Answer{"in_doubt", "unavailable"};
    });
    // A prune reads every order that there has been, so it rests for longer as they pile up.
    std::this_thread::sleep_for(1s + (now() - start));
  }
}

/// Each sale opens and closes within a second or two, unless the next replaces it first.
void keep_setting_hours(Actor& actor) {
  std::optional<stockcas::Inventory> inventory;
  while (!attempt([&] { inventory.emplace(actor.role.options()); })) continue;
  Dice dice(actor.role.seed, actor.role.name + "-hours");
  while (!actor.stopping()) {
    const std::string& sku = dice.one_of(catalogue()).first;
    if (!is_timed(sku)) continue;
    const Moment start(1ms * tick(1ms));
    const Moment opens = start + dice.milliseconds(-200, 800);
    const Request request{.action = "set_rules",
                          .cart = {{sku, 0}},
                          .timeout = 1s,
                          .hours = {opens, opens + dice.milliseconds(200, 1500)}};
    actor.call(api::admin, request, [&] {
      return answer_of(inventory->set_rules(sku, {.opens = opens, .closes = request.hours.end},
                                            {.timeout = request.timeout}));
    });
    // A change of rules fails every buyer's next one-trip commit, so a slow machine gets fewer.
    const auto slowness = std::min<Moment::duration>(30 * (now() - start), 10s);
    std::this_thread::sleep_for(dice.milliseconds(500, 2500) + slowness);
    actor.sit_out_lull();
  }
}

}  // namespace

void open_inventory(const Role& role) {
  stockcas::InventoryOptions options = role.options();
  options.cache.timeout = options.sql.timeout = 60s;
  options.cache.io_timeout = options.sql.io_timeout = 30s;
  stockcas::Counter counter(options.cache);
  (void)seed(options.sql, counter, opening_stock());
  enable_events(options.sql);
  stockcas::Inventory inventory(options);
  for (const auto& [sku, product] : catalogue()) {
    if (product.per_buyer == 0) continue;
    if (!inventory.set_rules(sku, {.per_buyer = product.per_buyer}).applied()) {
      throw std::runtime_error("could not set the limit of " + sku);
    }
  }
}

void take_care(Actor& actor) {
  const std::jthread pruner([&] { keep_pruning(actor); });
  const std::jthread timekeeper([&] { keep_setting_hours(actor); });
  keep_repairing(actor);
}

}  // namespace faults
