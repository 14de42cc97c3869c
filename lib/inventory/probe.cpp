#include "inventory/decide.hpp"
#include "inventory/stages.hpp"

namespace stockcas::detail {
namespace {

/// Whether an answer that looks final could still be overturned, and so is left to a transaction.
bool needs_lock(const Command& command, const Decision& answer, bool has_standby,
                const SkuStates& skus) {
  // A commit that the standby never got becomes visible if the primary restarts, and is lost if the
  // standby is then promoted. Only a new commit can wait until the standby has it.
  if (has_standby && answer.reports_earlier_write()) return true;

  // This may be the retry of an order that was placed before closing, and is still committing. That
  // can take any time, if the commit waits for a standby.
  return answer.reason == Reason::closed && !command.first_attempt &&
         !skus.get(answer.sku).closed_under_lock;
}

}  // namespace

void run_probe(const Round& round) {
  Stage::Calls& batch = round.batch;
  SkuStates& skus = round.context.skus;
  std::size_t lines = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Command& command = *batch[i].command;
    // This limit keeps each statement within the databases' limits on bound values.
    batch[i].sits_out = (lines += command.lines.size()) > max_commands * limits::cart_lines;
    // A probe that began after this call was made may have answered it already.
    auto refusal = known_refusal(command, skus.get(command.lines), batch[i].asked_at);
    if (refusal) round.refuse(i, std::move(*refusal));
  }
  const std::vector<std::size_t> members = round.members();
  if (members.empty()) return;

  const Scope scope = round.scope();
  const Deadline began = Clock::now();
  Snapshot snapshot;
  const auto error = round.session.attempt([&](sql::Connection& connection) {
    snapshot = round.context.overdue.read_with_overdue(connection, scope);
  });
  if (error) return round.recover(*error);

  const std::set<std::string> returning = round.context.overdue.release(snapshot.overdue);
  skus.saw(scope.skus, snapshot, began, began);
  for (const std::string& sku : scope.skus) {
    const Deadline verified_at = returning.contains(sku) ? Deadline() : began;
    skus.update(sku, [&](SkuState& state) { state.verified_at = verified_at; });
  }

  const bool has_standby = snapshot.has_standby;
  std::vector<std::optional<Decision>> answers = screen(std::move(snapshot), round.commands());
  for (std::size_t n = 0; n < members.size(); ++n) {
    const std::size_t i = members[n];
    const Command& command = *batch[i].command;
    std::optional<Decision>& answer = answers[n];
    if (answer) skus.saw(*answer);
    if (!answer || needs_lock(command, *answer, has_standby, skus)) {
      batch.answer(i, applied());
    } else if (answer->reason != Reason::insufficient || !returning.contains(answer->sku) ||
               command.action == Action::peek) {
      batch.answer(i, std::move(*answer));
    } else if (const Lane waiting{Lane::Kind::expiry, 0, answer->sku}; batch.key() != waiting) {
      // It is not sold out after all. It waits for the units where it delays no other probe.
      batch.move(i, waiting);
    } else {
      batch.postpone(std::chrono::milliseconds(5));
    }
  }
}

}  // namespace stockcas::detail
