#include "counter/src/cas_worker.hpp"

#include <thread>

#include "core/src/log.hpp"
#include "core/src/outcomes.hpp"
#include "counter/src/receipts.hpp"

namespace stockcas::detail {

void CasWorker::serve(Calls& batch) {
  const std::string key = key_for(server_.options().key_prefix, batch.key());
  CasStore::Value stored;
  if (const auto failure = link_.run([&](CasStore& store) { stored = store.read(key); })) {
    return batch.fail(*failure);
  }

  Found found = examine(stored);
  decided_.clear();
  batch.seal();
  if (!decide_rest(batch, found)) return answer(batch, found);
  // Calls that arrived during the read may join only now. The cas will prove that the cell was
  // current for them; without one, they could be refused on a value from before they were made.
  batch.gather();
  decide_rest(batch, found);

  Cell& cell = *found.cell;
  stamp(cell, server_.writer());
  switch (link_.write(key, stored, to_text(cell))) {
    case Write::stored: return answer(batch, found);
    case Write::conflict: return batch.retry(refused(Reason::contended));
    case Write::no_room:
      return batch.fail(refused(Reason::unavailable, server_.describe(no_room_message)));
    case Write::unknown: break;
  }

  const Verdict verdict = resolve(batch, key, cell);
  if (verdict == Verdict::applied) return answer(batch, found);
  if (verdict == Verdict::not_applied) return batch.retry(refused(Reason::contended));

  server_.retire_writer();
  const Outcome doubt(Effect::in_doubt, Reason::unavailable,
                      server_.describe("a write to " + key + " got no answer"));
  log(server_.options().log, LogLevel::warning, doubt.detail());
  // The calls that changed nothing are in no doubt: they are decided afresh.
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (decided_[i].decision.changed) batch.answer(i, TakeResult(doubt));
  }
}

bool CasWorker::decide_rest(Calls& batch, Found& found) {
  const std::uint64_t new_generation = random_bits();
  bool changed = false;
  for (std::size_t i = decided_.size(); i < batch.size(); ++i) {
    const CellDecision decision = decide(found, batch[i], new_generation);
    changed |= decision.changed;
    decided_.push_back({decision, found.cell ? std::optional(found.cell->quantity) : std::nullopt});
  }
  return changed;
}

Verdict CasWorker::resolve(const Calls& batch, const std::string& key, const Cell& sent) {
  for (; !batch.abandoned(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    CasStore::Value stored;
    if (link_.run([&](CasStore& store) { stored = store.read(key); })) continue;
    const Verdict verdict = judge(sent, examine(stored).cell);
    if (verdict != Verdict::send_again) return verdict;
    // The same bytes under the same token: of the two copies, at most one can land.
    if (link_.write(key, stored, to_text(sent)) == Write::stored) return Verdict::applied;
  }
  return Verdict::in_doubt;
}

void CasWorker::answer(Calls& batch, const Found& found) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    TakeResult& result =
        batch.answer(i, outcome_for(decided_[i].decision.reason), decided_[i].available);
    if (batch[i].op == Op::take && result.applied()) {
      Receipts::issue(result, batch.key(), batch[i].quantity, found.cell->generation);
    }
  }
}

}  // namespace stockcas::detail
