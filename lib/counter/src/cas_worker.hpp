#pragma once

#include <vector>

#include <stockcas/counter.hpp>

#include "core/src/dispatcher.hpp"
#include "counter/src/cell.hpp"
#include "counter/src/link.hpp"

namespace stockcas::detail {

using CellDispatcher = Dispatcher<std::string, CellRequest, TakeResult>;

/// The gets/cas loop. One attempt reads a SKU's cell, decides every call that waits for it, and
/// writes once.
class CasWorker final : public CellDispatcher::Worker {
 public:
  using Calls = CellDispatcher::Calls;

  explicit CasWorker(Server& server) : server_(server), link_(server) {}

  void serve(Calls& batch) override;

 private:
  struct Decided {
    CellDecision decision;
    std::optional<Quantity> available;
  };

  /// Decides the calls not decided yet. True if any of them changed the cell.
  bool decide_rest(Calls& batch, Found& found);
  Verdict resolve(const Calls& batch, const std::string& key, const Cell& sent);
  void answer(Calls& batch, const Found& found);

  Server& server_;
  Link link_;
  std::vector<Decided> decided_;
};

}  // namespace stockcas::detail
