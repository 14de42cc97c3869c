#pragma once

// One call, as every stage sees it, and its answer.

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/inventory.hpp>

#include "ledger/records.hpp"

namespace stockcas::detail {

enum class Action {
  // On one order.
  sell,
  hold,
  amend,
  extend,
  confirm,
  confirm_late,
  cancel,
  expire,
  refund,
  // On stock.
  restock,
  adjust,
  count,
  set_rules,
  // These only read. Both ask whether the lines are in stock, and `await_stock` first waits for
  // overdue holds to give their units back.
  peek,
  await_stock,
};

struct Command {
  Action action = Action::sell;
  std::string order_id{};
  std::string adjustment_id{};  // of an amend, partial refund, restock, adjust or count
  std::string buyer{};
  std::vector<Line> lines{};  // one for each SKU, sorted; set_rules has one, for its SKU
  bool first_attempt = false;
  std::chrono::milliseconds ttl{};  // hold, extend
  bool write_off = false;           // refund
  Rules rules{};                    // set_rules
  std::string note{};               // adjust
  bool create = false;              // adjust
  std::optional<Time> as_of{};      // count
  bool dry_run = false;             // count

  // A long restock or count is sent in parts. Each has its number, and a digest of the whole list.
  std::size_t part = 0;
  std::string digest{};
  bool rehearsal = false;       // write it, but roll back
  std::optional<Time> begun{};  // when this run took the moment for a count that names none

  [[nodiscard]] bool places_order() const {
    return action == Action::sell || action == Action::hold;
  }
  [[nodiscard]] bool changes_order() const { return !places_order() && !order_id.empty(); }
  /// REQUIRES: an `adjustment_id`.
  [[nodiscard]] AdjustmentKey adjustment_key() const;
};
using SharedCommand = std::shared_ptr<const Command>;

struct Decision {
  Reason reason = Reason::none;
  bool replay = false;

  // Of the line that was refused.
  std::string sku{};
  std::optional<Quantity> available{};
  Quantity needed = 0;

  // Of the order, afterwards.
  std::optional<OrderState> state{};
  std::optional<Time> expires_at{};
  std::vector<Line> stranded{};
  std::optional<OrderChange> change{};

  /// Even a refusal can write: a late `confirm` expires its hold.
  bool writes = false;

  // Of a count.
  std::optional<Time> as_of{};
  std::vector<CountLine> counted{};

  /// The answer vouches for an earlier commit.
  [[nodiscard]] bool reports_earlier_write() const { return replay || state.has_value(); }
  [[nodiscard]] OrderResult result() const;
};

/// A result, with the decision behind it.
struct Answer : OrderResult {
  explicit Answer(Outcome undecided) : OrderResult(std::move(undecided)) {}
  explicit Answer(Decision made) : OrderResult(made.result()), decision(std::move(made)) {}

  std::optional<Decision> decision;  // nothing if SQL has made none
};

/// Adds to `scope` what `command` may read. `order` is the order that it names, as last seen.
void add_to_scope(Scope& scope, const Command& command, const StoredOrder* order = nullptr);
/// Sorts the scope's lists, and drops what is in them twice.
void sort_scope(Scope& scope);

/// Applies a restock or count of any length, in parts of one transaction each, so that no lock is
/// held for long. `run` carries out one command, and blocks. The parts are the same in every run,
/// so a repeat skips those that are done.
CountResult run_in_parts(Command whole, const std::function<Answer(Command)>& run);

}  // namespace stockcas::detail
