#pragma once

#include <memory>

#include "core/src/batcher.hpp"
#include "inventory/src/ledger.hpp"
#include "inventory/src/recent.hpp"
#include "sql/src/session.hpp"

namespace stockcas::detail {

using SharedCommand = std::shared_ptr<const Command>;

template <class Result>
std::vector<const Command*> commands_of(Batch<SharedCommand, Result>& batch) {
  std::vector<const Command*> commands;
  for (std::size_t i = 0; i < batch.size(); ++i) commands.push_back(batch[i].get());
  return commands;
}

/// Applied means that SQL decided; `decision` says how.
struct CommitResult : Outcome {
  explicit CommitResult(Outcome outcome) : Outcome(std::move(outcome)) {}

  Decision decision;
  bool rerun = false;  // an earlier commit of this command got no answer
};

using CommitBatcher = Batcher<SharedCommand, CommitResult>;

/// The group transaction: lock the stock rows, read, decide every command, write, commit.
class CommitWorker final : public CommitBatcher::Worker {
 public:
  /// `busy` is shared by all the workers.
  CommitWorker(const Ledger& ledger, Recent& busy, Log log)
      : ledger_(ledger),
        busy_(busy),
        log_(std::move(log)),
        session_(ledger.database(), sql::Access::write) {}

  void serve(Batch<SharedCommand, CommitResult>& batch) override;

 private:
  using Calls = Batch<SharedCommand, CommitResult>;

  bool divert(Calls& batch);
  void transact(Calls& batch, sql::Connection& connection);
  void recover(Calls& batch, const sql::Error& error);
  [[nodiscard]] std::string first_sku(const Command& command) const;

  const Ledger& ledger_;
  Recent& busy_;
  const Log log_;
  sql::Session session_;

  // Of the current attempt.
  std::vector<OrderSku> known_lines_;
  std::vector<std::size_t> turns_;  // for each decision, its call in the batch
  std::vector<Decision> decisions_;
};

}  // namespace stockcas::detail
