#pragma once

#include <functional>
#include <span>
#include <vector>

#include "counter/cell_change.hpp"
#include "counter/known_cells.hpp"
#include "counter/link.hpp"

namespace stockcas::detail {

/// One thread and its connection, which turn each SKU's waiting calls into one write. Start with
/// cas_loop.cpp. The other three files are what the loop calls, or what goes round it.
class CasWorker final : public CellDispatcher::Worker {
 public:
  CasWorker(Server& server, KnownCells& cells) : server_(server), cells_(cells), link_(server) {}
  /// An exception may have cut a write short, and that write must not be taken for a later one.
  ~CasWorker() override { server_.retire_writer(); }

  void serve(CellCalls& calls) override;
  void serve_many(std::span<CellCalls> batches) override;

 private:
  /// One SKU's part in an attempt.
  struct Job {
    Job(CellCalls& calls, KnownCells& cells)
        : calls(calls), owner(cells.recall(calls.key())), known(*owner), change(calls) {}

    CellCalls& calls;
    std::shared_ptr<KnownCell> owner;
    KnownCell& known;
    CellChange change;
    bool has_read = false;  // the loop can do without its next read
    bool fresh = false;     // `known` was read after every one of the calls was made
    bool racing = true;     // the write follows its read so closely that to lose is to lose a race
    std::uint64_t offer = 0;     // an unused roll of ours, which the next cas may open
    std::uint64_t old_roll = 0;  // the one that the cell named before that cas
  };
  using Jobs = std::vector<Job*>;

  /// Where the loop goes after a step.
  enum class Next { decide, read_again, stop };

  // cas_loop.cpp
  void cas_loop(Job& job);
  bool gets(Job& job);
  Verdict cas(Job& job);
  void won(Job& job);
  Clock::duration lost(Job& job);
  static bool give_up(CellCalls& calls, int max_attempts);

  // tickets.cpp: the roll that ends a race.
  [[nodiscard]] bool may_draw_unread(const Job& job) const;
  void read_with_rolls(CasStore& store, Job& job);
  Next use_roll(Job& job);
  Next draw(Job& job);
  Next close_roll(Job& job);
  void finish_roll(Job& job, std::size_t before, Quantity remainder, Clock::duration patience);
  void ask_for_roll(Job& job);
  void discard_rolls(Job& job);

  // shared_trip.cpp: writes that get no reply, and so can share a round trip with their reads.
  [[nodiscard]] bool may_post(const Job& job) const;
  Verdict post(Job& job);
  void exchange(CasStore& store, const Jobs& writers, const Jobs& all);
  void learn(Job& job, Found found, const Stored& stored, std::uint64_t epoch, Deadline now);
  void conclude(Job& job, Verdict verdict);
  void answer_from_read(Job& job);

  // lost_reply.cpp: what became of a write that got no answer.
  Verdict judge_posted(Job& job);
  Verdict recover(Job& job);
  void recover(Jobs jobs, const std::function<void(Job&, Verdict)>& judged);
  Verdict send_again(Job& job);
  void in_doubt(Job& job);

  Server& server_;
  KnownCells& cells_;
  Link link_;

  std::vector<std::uint64_t> dead_rolls_;  // to be deleted at the end of the attempt
  std::vector<Job> jobs_;
  std::vector<std::string_view> keys_;
};

}  // namespace stockcas::detail
