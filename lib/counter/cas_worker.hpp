#pragma once

#include <span>
#include <vector>

#include "counter/cell_change.hpp"
#include "counter/cell_memory.hpp"
#include "counter/link.hpp"

namespace stockcas::detail {

/// Reads cells, and writes each SKU's waiting calls with one cas. There are two ways to write.
///
/// - Posted: one round trip carries a cas for every SKU whose cell is known, with no replies, and
///   then reads them all. Each cell's stamps say whether its write landed, and the read serves the
///   next write. This is for memcached, and for cells that few others write.
/// - Alone: one SKU is read, and then written by a cas that the server answers. A crowd pushes
///   stamps out of a cell so fast that only this answer can tell a lost race from a win.
class CasWorker final : public CellDispatcher::Worker {
 public:
  CasWorker(Server& server, CellMemory& memory, Spares& spares)
      : server_(server), memory_(memory), spares_(spares), link_(server) {}
  /// An exception may have cut a write short, and that write must not be taken for a later one.
  ~CasWorker() override { server_.retire_writer(); }

  void serve(CellCalls& calls) override { serve_many({&calls, 1}); }
  void serve_many(std::span<CellCalls> batches) override;

 private:
  /// One SKU's part in an attempt.
  struct Job {
    enum class Stage {
      reading,
      written,  // a write was sent, and what became of it is not known yet
      done,
    };

    CellChange change;
    std::shared_ptr<KnownCell> known;
    Stage stage = Stage::reading;
    bool raced = true;  // the write followed its read so closely that to lose it is to lose a race
    bool reads_claim = false;
    bool miss_unconfirmed = false;

    [[nodiscard]] bool done() const { return stage == Stage::done; }
  };
  using Jobs = std::span<Job>;

  bool sell_spare_units(CellCalls& calls);
  bool gives_way(Job& job);
  [[nodiscard]] bool has_token(const Job& job) const;
  [[nodiscard]] bool stamp_is_safe(const Job& job) const;
  void prepare_posted_write(Job& job, bool shared);
  void serve_alone(Job& job);
  void exchange(Jobs jobs);
  void recover(Jobs jobs);

  void read(CasStore& store, Jobs jobs);
  bool conclude(Jobs jobs, bool reply_was_lost);
  void after_read(Job& job);
  void after_write(Job& job, bool reply_was_lost);
  void send_again(Job& job);

  void won(Job& job);
  void lost(Job& job);
  void in_doubt(Job& job, const std::string& why);

  Server& server_;
  CellMemory& memory_;
  Spares& spares_;
  Link link_;

  Deadline now_;  // as of the start of the attempt, or its last reply
  WallTime wall_time_;
  std::vector<Job> jobs_;
  std::vector<std::string_view> keys_;
};

}  // namespace stockcas::detail
