#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <variant>

#include <stockcas/gate.hpp>

#include "core/intake.hpp"
#include "core/threads.hpp"
#include "counter/cache.hpp"
#include "gate/healer.hpp"
#include "gate/source_reader.hpp"

namespace stockcas::detail {

/// One line of a cart, and what the cache has said about it.
struct CartItem {
  enum State {
    wanted,    ///< The cache has yet to be asked.
    taken,     ///< We hold the units.
    empty,     ///< The cell has too few.
    missing,   ///< There is no cell.
    uncached,  ///< The cache has failed, so the source's word will do.
  };

  /// Only the source can say whether this line may be sold.
  [[nodiscard]] bool in_question() const { return state != wanted && state != taken; }

  Line line;
  State state = wanted;
  bool loaded = false;           ///< We have already tried to create the cell.
  std::uint64_t generation = 0;  ///< Of the cell that the units were taken from.
};

/// The inside of a Gate, which its calls share, and its admissions know by a weak pointer. The
/// cache may admit a cart, but only the source may refuse one:
///
///     admit -> take ---- every line was taken -----------------------> admitted
///               ^  '---> consult the source -- it has too few -------> refused, or a replay
///               |            |  |  '---------- the cache has failed -> admitted
///               |<-- load <--'  |              the cell is missing
///               '--- wait <-----'              the units are with other buyers
///
/// Thread-safe.
class Gatekeeper : public std::enable_shared_from_this<Gatekeeper> {
 public:
  explicit Gatekeeper(GateOptions options);

  Admission admit(std::vector<Line> cart, std::string_view order_id, const CallOptions& options);
  void async_admit(std::vector<Line> cart, std::string_view order_id, const CallOptions& options,
                   std::function<void(Admission)> done);
  /// Returns the units of the items that are `taken`, which become `wanted`.
  void put_back(std::span<CartItem> items);
  /// The shop's transaction has found too few for this item.
  void correct(CartItem& item);

  std::vector<StockResult> peek_many(const std::vector<std::string>& skus,
                                     const CallOptions& options);
  StockResult refresh(const std::string& sku, const CallOptions& options);
  Outcome ping(const CallOptions& options);
  [[nodiscard]] GateStats stats() const;

  /// Answers every call, and ends the threads. From then on, nothing here has any effect.
  void stop();

  ForkGuard fork;

 private:
  struct Call;
  /// Answers whatever is submitted to it at its next beat.
  using Metronome = Dispatcher<int, std::monostate, Outcome>;
  struct Beat;

  /// Nothing if the call may start, and it is then counted as pending. Otherwise its refusal.
  std::optional<Reason> enter(Call& call, std::vector<Line> cart);
  /// Counts a call that has entered, and gives its units to the admission or puts them back.
  Admission leave(Call& call, Admission admission);

  // The steps between the two. Each ends by starting another, or by answering the call.
  void start(Call& call, std::function<void(Admission)> done);
  void take(Call& call);
  void after_takes(Call& call);
  void consult(Call& call);
  void after_reading(Call& call, const Reading& reading);
  void wait(Call& call);

  /// Keeps the metronome going, and gives the healer its rounds.
  void keep_healing();
  void heal();

  Reading read_now(Question question, Deadline deadline);
  void send(const std::string& sku, const CellRequest& request);
  [[nodiscard]] CallTimes times(const CallOptions& options = {}) const;

  Cache cache_;
  Healer healer_;
  SourceReader source_;
  Metronome metronome_;
  std::atomic<std::uint64_t> cache_answers_{0};  // to takes; it rises while the cache is alive
  std::atomic<bool> healing_{false};
  Deadline next_round_;  // the metronome's own

  mutable std::mutex mutex_;
  Intake intake_;
  std::uint64_t replays_ = 0;
  std::uint64_t uncached_ = 0;
};

}  // namespace stockcas::detail
