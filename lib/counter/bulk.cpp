#include "counter/bulk.hpp"

#include <algorithm>
#include <array>

#include "core/backoff.hpp"
#include "core/outcomes.hpp"
#include "counter/cell.hpp"

namespace stockcas::detail {
namespace {

/// Reads one cell until its tickets are counted too, and returns what is stored for the cell.
Stored read_whole(CasStore& store, const Server& server, std::string_view key, Found& found,
                  bool for_swap) {
  while (true) {
    const Roll roll = found.roll();
    const std::string roll_key = server.roll_key(roll.id);
    const std::array<std::string_view, 2> keys{roll_key, key};
    std::vector<Stored> stored = store.read(std::span(keys).last(roll.id != 0 ? 2 : 1), for_swap);
    found = examine(stored.back().value, roll, stored.front().value);
    if (found.tickets.state != Tickets::State::unread) return std::move(stored.back());
  }
}

std::vector<Found> read_all(CasStore& store, const Server& server, const BulkRequest& request) {
  const std::vector<std::string_view> keys(request.keys.begin(), request.keys.end());
  std::vector<Found> cells;
  cells.reserve(keys.size());
  for (const Stored& stored : store.read(keys, false)) {
    Found& found = cells.emplace_back(examine(stored.value));
    if (found.roll().id != 0) read_whole(store, server, keys[cells.size() - 1], found, false);
  }
  return cells;
}

std::vector<StockResult> peek(CasStore& store, const Server& server, const BulkRequest& request) {
  std::vector<StockResult> results;
  for (const Found& found : read_all(store, server, request)) {
    results.emplace_back(outcome_for(found.problem), found.stock());
  }
  return results;
}

/// Creates one missing cell by a write that is answered. False if the server has no room.
bool load_one(CasStore& store, const Server& server, std::string_view key, const Cell& cell,
              Found& found) {
  while (true) {
    const Stored stored = read_whole(store, server, key, found, true);
    if (found.problem != Reason::not_seeded) return true;
    const std::string text = to_text(cell);
    const Write result = stored.value ? store.swap(key, text, stored.token) : store.add(key, text);
    if (result == Write::unknown) throw StoreError(Reason::unavailable, "no answer");
    if (result == Write::stored) found = {cell};
    if (result != Write::conflict) return result == Write::stored;
  }
}

/// The new cells' generations count up from `generation`.
std::vector<StockResult> load(CasStore& store, const Server& server, const BulkRequest& request,
                              std::uint64_t generation) {
  const auto new_cell = [&](std::size_t i) {
    return Cell{.generation = generation + i, .version = 1, .quantity = request.quantities[i]};
  };
  for (std::size_t i = 0; i < request.keys.size(); ++i) {
    store.post_add(request.keys[i], to_text(new_cell(i)));
  }
  std::vector<Found> cells = read_all(store, server, request);
  // A proxy may let the read overtake the adds, so a miss proves nothing yet.
  if (std::ranges::count(cells, Reason::not_seeded, &Found::problem) > 1) {
    cells = read_all(store, server, request);
  }

  std::vector<StockResult> results;
  bool has_room = true;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    Found& found = cells[i];
    if (found.problem == Reason::not_seeded && has_room) {
      has_room = load_one(store, server, request.keys[i], new_cell(i), found);
    }
    if (found.cell) {
      const bool ours = found.cell->generation == generation + i;
      results.emplace_back(ours ? applied() : refused(Reason::already_seeded), found.stock());
    } else {
      const bool missing = found.problem == Reason::not_seeded;
      results.emplace_back(missing ? server.no_room() : outcome_for(found.problem));
    }
  }
  return results;
}

/// The mark stops every cas, so the roll that the cell names then is its last. A load may replace
/// the marked cell at once, so the roll from `before` is deleted too.
void erase(CasStore& store, const Server& server, std::string_view key, const Stored& before) {
  store.append(key, closing_mark);
  for (const Stored& stored : {before, store.read({&key, 1}, false).front()}) {
    const auto cell = parse_cell(stored.value.value_or(""));
    if (cell && cell->roll.id != 0) store.erase(server.roll_key(cell->roll.id));
  }
  store.erase(key);
}

// Only a read that finds something shows whether the server hands out cas tokens.
void ping(CasStore& store, std::string_view key) {
  store.read({&key, 1}, false);
  const Write result = store.add(key, to_text(Cell()));
  if (result == Write::unknown) throw StoreError(Reason::unavailable, "no answer");
  if (result == Write::refused) throw StoreError(Reason::unavailable, no_room_message);
  store.read({&key, 1}, true);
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
      result.each = peek(store, link.server(), request);
    } else if (op == BulkOp::ping) {
      ping(store, request.keys.front());
    } else {
      const std::string_view first = request.keys.front();
      // A read comes first, so that a dead server is no cause for doubt.
      const Stored before = store.read({&first, 1}, false).front();
      wrote = true;
      if (op == BulkOp::erase) erase(store, link.server(), first, before);
      if (op == BulkOp::load) result.each = load(store, link.server(), request, generation);
    }
  });
  if (failure) {
    result = BulkResult(
        {wrote ? Effect::in_doubt : Effect::not_applied, failure->reason(), failure->detail()});
  }
  return result;
}

}  // namespace stockcas::detail
