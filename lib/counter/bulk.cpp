#include "counter/bulk.hpp"

#include "core/backoff.hpp"
#include "core/outcomes.hpp"
#include "counter/cell.hpp"

namespace stockcas::detail {
namespace {

std::vector<Stored> read_all(CasStore& store, const BulkRequest& request) {
  return store.peek(std::vector<std::string_view>(request.keys.begin(), request.keys.end()));
}

std::vector<StockResult> peek(CasStore& store, const BulkRequest& request) {
  std::vector<StockResult> results;
  results.reserve(request.keys.size());
  for (const Stored& stored : read_all(store, request)) {
    const auto [cell, problem] = examine(stored.value);
    results.emplace_back(outcome_for(problem), cell ? std::optional(cell->quantity) : std::nullopt);
  }
  return results;
}

/// The new cells' generations count up from `generation`.
std::vector<StockResult> load(CasStore& store, const BulkRequest& request, const Server& server,
                              std::uint64_t generation) {
  for (std::size_t i = 0; i < request.keys.size(); ++i) {
    store.post_add(request.keys[i], to_text(Cell{.generation = generation + i,
                                                 .version = 1,
                                                 .quantity = request.quantities[i]}));
  }

  std::vector<StockResult> results;
  for (const Stored& stored : read_all(store, request)) {
    const auto [cell, problem] = examine(stored.value);
    if (cell) {
      const bool ours = cell->generation == generation + results.size();
      results.emplace_back(ours ? applied() : refused(Reason::already_seeded), cell->quantity);
    } else {
      results.emplace_back(stored.value
                               ? outcome_for(problem)
                               : refused(Reason::unavailable, server.describe(no_room_message)));
    }
  }
  return results;
}

// Only a read that finds something shows whether the server hands out cas tokens.
void ping(CasStore& store, std::string_view key) {
  store.peek({&key, 1});
  if (store.add(key, to_text(Cell())) == Write::unknown)
    throw StoreError(Reason::unavailable, "no answer");
  store.read({&key, 1}, 0);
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
      const std::string_view first = request.keys.front();
      store.peek({&first, 1});  // so that a dead server is no cause for doubt
      wrote = true;
      if (op == BulkOp::erase) store.erase(first);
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
