#include "counter/src/bulk.hpp"

#include "core/src/backoff.hpp"
#include "core/src/outcomes.hpp"
#include "counter/src/cell.hpp"

namespace stockcas::detail {
namespace {

std::vector<StockResult> peek(CasStore& store, const BulkRequest& request) {
  std::vector<StockResult> results;
  results.reserve(request.keys.size());
  for (const CasStore::Value& stored : store.read_many(request.keys)) {
    const auto [cell, problem] = examine(stored);
    results.emplace_back(outcome_for(problem), cell ? std::optional(cell->quantity) : std::nullopt);
  }
  return results;
}

/// The new cells' generations count up from `generation`.
std::vector<StockResult> load(CasStore& store, const BulkRequest& request, const Server& server,
                              std::uint64_t generation) {
  std::vector<std::string> cells;
  for (const Quantity quantity : request.quantities) {
    cells.push_back(
        to_text({.generation = generation + cells.size(), .version = 1, .quantity = quantity}));
  }
  store.add_many(request.keys, cells);

  std::vector<StockResult> results;
  for (const CasStore::Value& stored : store.read_many(request.keys)) {
    const auto [cell, problem] = examine(stored);
    if (cell) {
      const bool ours = cell->generation == generation + results.size();
      results.emplace_back(ours ? applied() : refused(Reason::already_seeded), cell->quantity);
    } else {
      results.emplace_back(stored ? outcome_for(problem)
                                  : refused(Reason::unavailable, server.describe(no_room_message)));
    }
  }
  return results;
}

// Only a read that finds something shows whether the server hands out cas tokens.
void ping(CasStore& store, const std::string& key) {
  store.read(key);
  const Write write = store.add(key, to_text({}));
  if (write == Write::no_room) throw StoreError(Reason::unavailable, std::string(no_room_message));
  if (write == Write::unknown) throw StoreError(Reason::unavailable, "no answer");
  store.read(key);
  store.erase(key);
}

}  // namespace

BulkResult run_bulk(const BulkRequest& request, Link& link,
                    const std::function<bool()>& may_write) {
  const BulkOp op = request.op;
  if ((op == BulkOp::load || op == BulkOp::erase) && !may_write()) {
    return BulkResult(refused(Reason::timed_out));
  }
  BulkResult result(applied());
  bool wrote = false;
  const std::uint64_t generation = random_bits();  // once, so that a repeat knows its own cells
  const auto failure = link.run([&](CasStore& store) {
    if (op == BulkOp::peek) {
      result.each = peek(store, request);
    } else if (op == BulkOp::ping) {
      ping(store, request.keys.front());
    } else {
      store.read(request.keys.front());  // so that a dead server is no cause for doubt
      wrote = true;
      if (op == BulkOp::erase) store.erase(request.keys.front());
      if (op == BulkOp::load) result.each = load(store, request, link.server(), generation);
    }
  });
  if (failure) {
    result = BulkResult(
        {wrote ? Effect::in_doubt : Effect::not_applied, failure->reason(), failure->detail()});
  }
  return result;
}

}  // namespace stockcas::detail
