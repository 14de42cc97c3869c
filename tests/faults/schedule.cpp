#include "faults/schedule.hpp"

#include <algorithm>
#include <stdexcept>
#include <thread>
#include <utility>

#include "faults/fault_kinds.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;
using Counts = std::map<std::string, std::size_t>;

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
    if (done() || stage_.recorder.calls() * deck_.size() < goal_.operations * (dealt_ + 1)) return;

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
  const std::size_t half = goal.faults / 2;
  Dealer cache(stage, Dice(seed, "cache"), cache_faults(), goal.faults - half, goal);
  Dealer sql(stage, Dice(seed, "sql"), sql_faults(!stage.server), half, goal);
  Counts counts;
  while (!cache.done() || !sql.done()) {
    const std::uint64_t calls = stage.recorder.calls();
    const auto advance = [&] {
      stage.require_alive();
      cache.step(counts);
      sql.step(counts);
      return stage.recorder.calls() > calls;
    };
    if (!support::eventually(advance, 120s)) throw std::runtime_error("the buyers all hang");
    std::this_thread::sleep_for(10ms);
  }

  // The last crash comes after the last repair, and leaves its leak for the library to find.
  stage.kill(stage.caretaker);
  stage.kill(stage.buyers.front());
  stage.fill(stage.buyers.front());
  return counts;
}

}  // namespace faults
