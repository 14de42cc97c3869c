#pragma once

// The processes that use the library. Each is this same program, started as `fault_run --actor`,
// and writes its lines of the history to standard output.

#include <cstdint>
#include <string>
#include <vector>

namespace faults {

inline constexpr int buyer_count = 4;
/// The first so many buyers keep to simple orders, so that most of their transactions take one
/// round trip. The others make every kind of call, on the same rows, and most of theirs take two.
inline constexpr int simple_buyer_count = 2;

/// The run gives orders by creating files of these names in `Role::directory`.
namespace cue {
inline constexpr auto disk_full = "disk-full";  // holds the size that no file may pass
inline constexpr auto clear = "clear";          // buy up what is left
inline constexpr auto stop = "stop";
}  // namespace cue

struct Role {
  static constexpr int caretaker = -1;  // runs seed and audit with repair, over and over
  static constexpr int consumer = -2;   // reads and acknowledges events

  std::string name{};
  int seat = 0;  // a buyer's number, or one of the above
  std::uint64_t seed = 0;
  std::string directory{};
  std::string database{};
  std::vector<std::string> caches{};

  /// The file that a buyer creates once it has followed `cue::clear`.
  [[nodiscard]] std::string clearing_sign() const { return directory + "/" + name + ".clearing"; }
  [[nodiscard]] std::vector<std::string> command() const;
  /// From the words after `--actor`.
  static Role parse(const std::vector<std::string>& words);
};

/// Creates the tables, the stock and the limits, and turns events on.
void open_shop(const Role& role);
/// Returns once the cue to stop is given.
void act(const Role& role);

}  // namespace faults
