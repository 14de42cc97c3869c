#include "inventory/probe_worker.hpp"

#include <algorithm>

#include "core/outcomes.hpp"
#include "inventory/decide.hpp"

namespace stockcas::detail {

void ProbeWorker::serve(Batch<Lane, ProbeRequest, ProbeResult>& batch) {
  Scope scope;
  std::vector<std::size_t> indexes;
  std::vector<const Command*> commands;
  // The second limit keeps each statement within the databases' limits on bound values.
  for (std::size_t i = 0; i < batch.size() && scope.skus.size() < max_commands * limits::cart_lines;
       ++i) {
    const Command& command = *batch[i].command;
    // A probe that began after this call was made may have answered it already.
    if (auto refusal = known_refusal(command, skus_.get(command.lines), batch[i].asked_at)) {
      batch.answer(i, std::move(refusal));
      continue;
    }
    add_to_scope(scope, command);
    indexes.push_back(i);
    commands.push_back(&command);
  }
  if (commands.empty()) return;
  sort_scope(scope);

  const Deadline began = Clock::now();
  Snapshot snapshot;
  if (const auto error = session_.attempt(
          [&](sql::Connection& connection) { snapshot = read(connection, scope); })) {
    // The key column cannot hold one of the SKUs.
    if (error->fault == sql::Fault::rejected && indexes.size() > 1) return halve(batch, indexes);
    if (error->transient()) return batch.retry(error->outcome());
    return fail_only(batch, indexes, error->outcome());
  }

  const std::set<std::string> returning = holds_.release(snapshot.overdue);
  skus_.saw(scope.skus, snapshot, began, began);
  for (const std::string& sku : scope.skus) {
    skus_.update(sku, [&](SkuState& state) {
      state.verified_at = returning.contains(sku) ? Deadline() : began;
    });
  }

  std::vector<std::optional<Decision>> answers = screen(snapshot, commands);
  for (std::size_t n = 0; n < commands.size(); ++n) {
    std::optional<Decision>& answer = answers[n];
    if (answer && answer->reason == Reason::insufficient && returning.contains(answer->sku) &&
        commands[n]->action != Action::peek) {
      // It is not sold out after all. It waits for the units where it delays no other probe.
      const Lane waiting{.kind = Lane::Kind::expiry, .sku = answer->sku};
      if (batch.key() == waiting) {
        batch.postpone(std::chrono::milliseconds(5));
      } else {
        batch.move(indexes[n], waiting);
      }
      continue;
    }
    if (answer) skus_.saw(*answer);
    if (answer && needs_lock(*commands[n], *answer, snapshot)) answer.reset();
    batch.answer(indexes[n], std::move(answer));
  }
}

Snapshot ProbeWorker::read(sql::Connection& connection, Scope scope) {
  for (const Purchase& purchase : scope.purchases) {
    scope.likely_rules.try_emplace(purchase.sku, skus_.get(purchase.sku).rules);
  }
  scope.overdue_except = holds_.stuck();
  // Holds are indexed only by their expiry, so a search for one SKU's would walk through the whole
  // backlog of another's. Only the SKUs that are known to be in it make that search.
  for (auto backlog = holds_.backlog();;) {
    std::vector<std::string> piled;
    std::ranges::copy_if(scope.skus, std::back_inserter(piled),
                         [&](const std::string& sku) { return backlog->skus.contains(sku); });
    std::vector<OrderSku> overdue;
    while (!piled.empty()) {
      const std::vector<OrderSku> page = ledger_.overdue(connection, scope.overdue_except, piled);
      overdue.insert(overdue.end(), page.begin(), page.end());
      if (!is_full(page)) break;
      for (const OrderSku& line : page) std::erase(piled, line.sku);  // it may hide the others'
    }

    scope.overdue_since = backlog->until;
    Snapshot snapshot = ledger_.read(connection, scope);
    if (is_full(snapshot.overdue)) {
      backlog = holds_.survey(connection, backlog, snapshot.now);
      continue;
    }
    std::erase_if(snapshot.overdue, [&](const OrderSku& line) {
      return !std::ranges::binary_search(scope.skus, line.sku);
    });
    snapshot.overdue.insert(snapshot.overdue.end(), overdue.begin(), overdue.end());
    return snapshot;
  }
}

/// Whether an answer that looks final could still be overturned, and so is left to a transaction.
bool ProbeWorker::needs_lock(const Command& command, const Decision& answer,
                             const Snapshot& snapshot) const {
  // A commit that the standby never got becomes visible if the primary restarts, and is lost if the
  // standby is then promoted. Only a new commit can wait until the standby has it.
  if (snapshot.has_standby && answer.reports_earlier_write()) return true;

  // This may be the retry of an order that was placed before closing, and is still committing. That
  // can take any time, if the commit waits for a standby.
  return answer.reason == Reason::closed && !command.first_attempt &&
         !skus_.get(answer.sku).closed_under_lock;
}

}  // namespace stockcas::detail
