#pragma once

// The processes that use the library. Each is this same program, started as `fault_run --actor`,
// and writes its lines of the history to standard output.

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <stockcas/inventory.hpp>

#include "faults/history.hpp"

namespace faults {

inline constexpr int buyer_count = 4;
/// The first so many buyers keep to simple orders, so that most of their transactions take one
/// round trip. The others make every kind of call, on the same rows, and most of theirs take two.
inline constexpr int simple_buyer_count = 2;
inline constexpr int shopkeeper_count = 2;
/// The shopkeepers' customers all arrive at once, this often.
inline constexpr std::chrono::milliseconds visit_period{100};
inline constexpr int taker_count = 3;

/// The run gives orders by creating files of these names in `Role::directory`.
namespace cue {
inline constexpr auto disk_full = "disk-full";  // holds the size that no file may pass
inline constexpr auto lull = "lull";            // leave the inventory to the simple buyers
inline constexpr auto clear = "clear";          // buy up what is left
inline constexpr auto stop = "stop";
}  // namespace cue

enum class Part {
  buyer,       // sells through an Inventory
  caretaker,   // runs seed, audit with repair, prune and set_rules, over and over
  consumer,    // reads and acknowledges events
  shopkeeper,  // sells in its own transactions, behind a Gate
  taker,       // uses a Counter on its own
};

struct Role {
  Part part = Part::buyer;
  std::string name{};
  int seat = 0;  // its number among those that play this part
  std::uint64_t seed = 0;
  Moment began = now();  // the run
  std::string directory{};
  std::string database{};
  std::vector<std::string> caches{};

  /// The file that a process creates once it has followed `cue::clear`, and adds no more stock.
  [[nodiscard]] std::string clearing_sign() const { return directory + "/" + name + ".clearing"; }
  /// The file of the `call_line`s that the last process in this seat left unanswered.
  [[nodiscard]] std::string inheritance() const { return directory + "/" + name + ".inherited"; }
  /// Timeouts are short, so that brief faults outlast them. `target` is the prefix of the keys.
  [[nodiscard]] stockcas::InventoryOptions options(std::string_view target = api::inventory) const;

  [[nodiscard]] std::vector<std::string> command() const;
  /// From the words after `--actor`.
  static Role parse(const std::vector<std::string>& words);
};

/// What every part needs: it follows the cues, and writes the history. Thread-safe.
class Actor {
 public:
  explicit Actor(Role given);

  /// Neither `cue::clear` nor `cue::stop` has been given.
  [[nodiscard]] bool on_sale() const { return !clearing_ && !stopping_; }
  [[nodiscard]] bool stopping() const { return stopping_; }
  /// Returns once `cue::lull` is not in force.
  void sit_out_lull() const;
  void show_clearing_sign() const;

  /// Records the request, and then the answer that `send` gets for it.
  Answer call(std::string_view target, const Request& request, const std::function<Answer()>& send);

  const Role role;

 private:
  void watch(const std::stop_token& done);

  std::atomic<std::uint64_t> calls_{0};
  std::atomic<bool> lull_{false};
  std::atomic<bool> clearing_{false};
  std::atomic<bool> stopping_{false};
  std::jthread watcher_;
};

/// One write to a pipe: it is whole or absent, however the process dies.
void record(const std::string& line);
/// False after an outage. Any other error ends the process, and so fails the run.
bool attempt(const std::function<void()>& work);
/// Calls `work` with each number below `count`, all at once, and waits for them.
void in_threads(int count, const std::function<void(int)>& work);
/// Sleeps until the next `tick`, as the other processes do, so that they then race. Returns it.
std::int64_t await_tick(std::chrono::milliseconds period);
/// Sleeps for a few times as long as has passed since `start`. So on a slow machine, work that is
/// paced by the clock leaves time for the rest.
void rest_after(Moment start);

std::vector<stockcas::Line> lines_of(const Cart& cart);
Answer answer_of(const stockcas::Outcome& outcome, bool replay = false,
                 const std::string& sku = {});

/// Creates the inventory's tables, stock and limits, and turns events on.
void open_inventory(const Role& role);
/// Plays the part. Returns once the cue to stop is given.
void act(const Role& role);

// The parts.
void buy(Actor& actor);
void take_care(Actor& actor);
void consume(Actor& actor);
void keep_shop(Actor& actor);
void take_places(Actor& actor);

}  // namespace faults
