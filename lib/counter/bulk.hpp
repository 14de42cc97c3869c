#pragma once

// The calls that the loop does not serve. They run one at a time, on a connection that no sale
// waits for.

#include <vector>

#include "core/dispatcher.hpp"
#include "counter/cache.hpp"
#include "counter/server.hpp"

namespace stockcas::detail {

struct BulkRequest {
  BulkOp op = BulkOp::peek;
  std::vector<std::string> keys{};
  std::vector<Quantity> quantities{};  // load and deduct: one for each key
};

struct BulkResult : Outcome {
  explicit BulkResult(Outcome outcome) : Outcome(std::move(outcome)) {}
  std::vector<StockResult> each;  // an applied peek or load: one for each key
};

using BulkDispatcher = Dispatcher<int, BulkRequest, BulkResult>;

/// REQUIRES: each batch is one call.
class BulkWorker {
 public:
  explicit BulkWorker(Server& server) : link_(server) {}

  void operator()(BulkDispatcher::Batches batches) {
    BulkDispatcher::Calls& call = *batches.front();
    const BulkRequest request = std::move(call[0]);
    if (request.op == BulkOp::deduct) return void(call.answer(0, deduct(request)));
    const bool writes = request.op == BulkOp::load || request.op == BulkOp::erase;
    if (writes) call.seal();
    if (call.size() == 0) return;

    const std::uint64_t generation = random_bits();  // once, so that a repeat knows its own cells
    BulkResult result(applied());
    Effect if_failed = Effect::not_applied;
    const bool done = link_.run([&](CasStore& store) {
      const std::string& first = request.keys.front();
      // A read comes first, so that a dead server is no cause for doubt.
      const Stored before = request.op == BulkOp::peek ? Stored() : read(store, first, false);
      if (writes) if_failed = Effect::in_doubt;
      if (request.op == BulkOp::ping) return ping(store, first);
      if (request.op == BulkOp::erase) return erase(store, first, before);
      result.each = peek_or_load(store, request, generation);
    });
    if (!done) result = BulkResult(restate(if_failed, link_.failure.reason(), &link_.failure));
    call.answer(0, std::move(result));
  }

 private:
  static Stored read(CasStore& store, const std::string& key, bool for_swap) {
    return store.read({&key, 1}, for_swap).front();
  }

  /// Reads one cell until its tickets are counted too, and returns its token.
  Token read_whole(CasStore& store, const std::string& key, Found& found, bool for_swap) const {
    while (true) {
      const Roll roll = found.roll();
      const std::vector keys{link_.server.roll_key(roll.id), key};
      const std::vector<Stored> stored = store.read(keys, for_swap);
      found = examine(stored.back().value, roll, stored.front().value);
      if (found.tickets.state != Tickets::State::unread) return stored.back().token;
    }
  }

  /// Creates one missing cell by a write that is answered. False if the server has no room.
  bool load_one(CasStore& store, const std::string& key, const Cell& cell, Found& found) const {
    while (true) {
      const Token token = read_whole(store, key, found, true);
      if (found.problem != Reason::not_seeded) return true;
      const Write result = store.swap(key, to_text(cell), token);
      if (result == Write::unknown) throw StoreError("no answer");
      if (result == Write::stored) found = {cell};
      if (result != Write::conflict) return result == Write::stored;
    }
  }

  /// A load is a peek that posts every cell first. A proxy may let the read overtake those writes,
  /// so a miss proves nothing yet. A load's new cells count up from `generation`.
  std::vector<StockResult> peek_or_load(CasStore& store, const BulkRequest& request,
                                        std::uint64_t generation) const {
    const auto& [op, keys, quantities] = request;
    std::vector<Cell> cells;
    for (std::size_t i = 0; op == BulkOp::load && i < keys.size(); ++i) {
      cells.push_back({.generation = generation + i, .version = 1, .quantity = quantities[i]});
      store.post_swap(keys[i], to_text(cells.back()), std::nullopt);
    }
    std::vector<StockResult> results;
    bool has_room = true;
    for (const Stored& stored : store.read(keys, false)) {
      const std::size_t i = results.size();
      Found found = examine(stored.value);
      if (found.roll().id != 0) read_whole(store, keys[i], found, false);
      if (op == BulkOp::load && found.problem == Reason::not_seeded) {
        has_room = has_room && load_one(store, keys[i], cells[i], found);
      }
      Outcome outcome = outcome_for(found.problem);
      if (op == BulkOp::load && found.problem == Reason::not_seeded) {
        outcome = refused(Reason::unavailable, link_.server.describe(no_room_message));
      } else if (op == BulkOp::load && found.cell && found.cell->generation != generation + i) {
        outcome = refused(Reason::already_seeded);
      }
      results.emplace_back(std::move(outcome), found.stock());
    }
    return results;
  }

  /// A deduction must not be repeated, so one read first finds a live connection. Another shows
  /// that the connection has lasted.
  Outcome deduct(const BulkRequest& request) {
    const auto read_one = [&](CasStore& store) { read(store, request.keys.front(), false); };
    const auto append_all = [&](CasStore& store) {
      for (std::size_t i = 0; i < request.keys.size(); ++i) {
        store.post_append(request.keys[i],
                          std::string(deduction_mark) + std::to_string(request.quantities[i]));
      }
      read_one(store);
    };
    return link_.run(read_one) && link_.run_once(append_all) ? applied() : link_.failure;
  }

  /// The mark stops every cas, so the roll that the cell names then is its last. A load may replace
  /// the marked cell at once, so the roll from `before` is deleted too.
  void erase(CasStore& store, const std::string& key, const Stored& before) const {
    store.append(key, closing_mark);
    for (const Stored& stored : {before, read(store, key, false)}) {
      const auto cell = parse_cell(stored.value.value_or(""));
      if (cell && cell->roll.id != 0) store.erase(link_.server.roll_key(cell->roll.id));
    }
    store.erase(key);
  }

  // Only a read that finds something shows whether the server hands out cas tokens.
  static void ping(CasStore& store, const std::string& key) {
    const Write result = store.swap(key, to_text(Cell()), std::nullopt);
    if (result == Write::unknown) throw StoreError("no answer");
    if (result == Write::refused) throw StoreError(no_room_message);
    read(store, key, true);
    store.erase(key);
  }

  Link link_;
};

}  // namespace stockcas::detail
