#include "faults/schedule.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <thread>
#include <utility>

#include "faults/checker.hpp"
#include "faults/fault_kinds.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

/// Deals faults one after another from a shuffled deck, so that every kind comes up evenly.
class Dealer {
 public:
  Dealer(Stage& stage, Dice dice, std::vector<FaultKind> kinds, std::size_t share, const Goal& goal)
      : stage_(stage), dice_(dice), goal_(goal) {
    while (deck_.size() < std::max(share, kinds.size())) {
      std::ranges::shuffle(kinds, dice_);
      deck_.insert(deck_.end(), kinds.begin(), kinds.end());
    }
    deck_.resize(std::max(share, kinds.size()));
  }

  [[nodiscard]] bool done() const { return dealt_ == deck_.size() && !damage_; }

  /// Begins or mends a fault, if it is time to.
  void step(Counts& counts) {
    if (now() < not_before_) return;
    if (damage_) {
      std::exchange(damage_, std::nullopt)->mend();
      not_before_ = now() + dice_.milliseconds(100, 400);
      return;
    }
    const auto is_due = [&](std::uint64_t so_far, std::uint64_t goal) {
      return so_far * deck_.size() >= goal * (dealt_ + 1);
    };
    if (done() || !is_due(stage_.recorder.applied(), goal_.applied) ||
        !is_due(stage_.recorder.operations(), goal_.operations)) {
      return;
    }

    const FaultKind& kind = deck_[dealt_];
    damage_ = kind.begin(stage_, dice_);
    not_before_ = now() + damage_->lasts;
    if (damage_->struck) {
      ++counts[kind.name];
      ++dealt_;
      misses_ = 0;
    } else if (++misses_ == 20) {
      throw std::runtime_error("the fault \"" + kind.name + "\" keeps missing");
    }
  }

 private:
  Stage& stage_;
  Dice dice_;
  const Goal& goal_;
  std::vector<FaultKind> deck_;
  std::size_t dealt_ = 0;
  int misses_ = 0;
  std::optional<Damage> damage_;
  Moment not_before_{};
};

}  // namespace

Counts inflict(Stage& stage, std::uint64_t seed, const Goal& goal) {
  const std::size_t third = goal.faults / 3;
  std::array dealers{
      Dealer(stage, Dice(seed, "cache"), cache_faults(), third, goal),
      Dealer(stage, Dice(seed, "sql"), sql_faults(stage.database->kind()), third, goal),
      Dealer(stage, Dice(seed, "process"), process_faults(), goal.faults - 2 * third, goal)};
  Counts counts;
  while (!std::ranges::all_of(dealers, &Dealer::done)) {
    const std::uint64_t applied = stage.recorder.applied();
    const auto advance = [&] {
      stage.require_alive();
      for (Dealer& dealer : dealers) dealer.step(counts);
      return stage.recorder.applied() > applied;
    };
    if (!support::eventually(advance, patience)) throw std::runtime_error("nothing is applied");
    std::this_thread::sleep_for(10ms);
  }

  // On a slow machine some kind of work may not have succeeded yet. If it never does, the checker
  // says which. One-trip commits suffer most, because they fail while they wait for others' locks.
  const auto all_succeeded = [&] {
    stage.require_alive();
    std::this_thread::sleep_for(500ms);  // reading the history is costly
    const std::vector<std::string> missing = work_missing(parse_history(stage.recorder.text()));
    const bool needs_lull = std::ranges::count(missing, "inventory: optimistic commit") > 0;
    needs_lull ? stage.give_cue(cue::lull) : stage.withdraw_cue(cue::lull);
    return missing.empty();
  };
  support::eventually(all_succeeded, patience);
  stage.withdraw_cue(cue::lull);

  // The last crashes come after the last repair, and leave their leaks for the library to find.
  stage.kill(stage.caretaker);
  for (Seat* seat : {&stage.buyers.front(), &stage.shopkeepers.front(), &stage.takers.front()}) {
    stage.kill(*seat);
    stage.fill(*seat);
  }
  return counts;
}

}  // namespace faults
