#pragma once

#include <vector>

#include "counter/cell_change.hpp"
#include "counter/server.hpp"

namespace stockcas::detail {

/// One attempt to turn a SKU's waiting calls into one write. Start with cas_loop.cpp. The other two
/// files are what the loop calls, or what goes round it.
class CasLoop {
 public:
  CasLoop(CellCalls& calls, Link& link) : calls_(calls), link_(link) {}

  /// The worker of a CellDispatcher.
  static void serve(Link& link, CellDispatcher::Batches batches);

 private:
  using Loops = std::vector<CasLoop*>;
  /// Where the loop goes after a step.
  enum class Next { decide, read_again, stop };

  // cas_loop.cpp
  void run();
  bool gets();
  bool seal();
  Verdict cas();
  Write swap();
  void won();
  Clock::duration lost();
  void learn(Found found, const Stored& stored, std::uint64_t epoch);

  // tickets.cpp: the roll that ends a race.
  [[nodiscard]] bool may_draw_unread() const;
  void read_with_rolls(CasStore& store);
  void count_tickets(Quantity drawn_by_others);
  Next use_roll();
  Next draw();
  Next close_roll();
  void finish_roll(std::size_t before, Quantity remainder);
  void ask_for_roll();
  void discard_rolls();

  // no_reply.cpp: writes that get no reply, by design or by accident.
  /// One turn of the loop for each of many SKUs, all in one round trip.
  static void share_trip(CellDispatcher::Batches batches, Link& link);
  [[nodiscard]] bool may_post() const;
  static bool post_and_read(Link& link, Loops writers, const Loops& readers);
  Verdict judge_write();
  Verdict find_out();
  void conclude(Verdict verdict);
  void answer_from_read();
  void in_doubt();

  CellCalls& calls_;
  Link& link_;
  Server& server_ = link_.server;
  const std::shared_ptr<KnownCell> owner_ = server_.recall(calls_.key());
  KnownCell& known_ = *owner_;
  Found& found_ = known_.found;
  CellChange change_{calls_, found_};

  bool has_read_ = false;  // the loop can do without its next read
  bool fresh_ = false;     // `found_` was read after every one of the calls was made
  bool racing_ = true;     // the write follows its read so closely that to lose is to lose a race
  bool read_with_write_ = false;  // one round trip, with no fault, carried both
  std::uint64_t offer_ = 0;       // an unused roll of ours, which the next cas may open
  std::uint64_t old_roll_ = 0;    // the one that the cell named before that cas
};

}  // namespace stockcas::detail
