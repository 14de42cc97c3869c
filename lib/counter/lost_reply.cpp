// What became of a write that got no answer. It may have landed, or may land yet. The rule itself
// is `judge`, in cell.cpp.

#include <thread>

#include "core/log.hpp"
#include "counter/cas_worker.hpp"

namespace stockcas::detail {

/// For a posted write, after the read that went with it.
Verdict CasWorker::judge_posted(Job& job) {
  const KnownCell& known = job.known;
  const Cell& sent = job.change.cell();
  // A remembered cell may have been erased or reloaded since, with no fault anywhere. Had the write
  // slipped in just before that, it would have gone with the cell. Unless it added units, which
  // somebody could have taken in that moment, the calls can be decided again.
  if (!continues(sent, known.found.cell) && !known.miss_unconfirmed && !job.change.raises()) {
    job.racing = false;
    return Verdict::not_applied;
  }
  return judge(sent, known.found.cell);
}

Verdict CasWorker::recover(Job& job) {
  Verdict result = Verdict::in_doubt;
  recover({&job}, [&](Job&, Verdict verdict) { result = verdict; });
  return result;
}

/// Reads until each write has a verdict. One whose calls have all run out of time is in doubt.
void CasWorker::recover(Jobs jobs, const std::function<void(Job&, Verdict)>& judged) {
  const auto settle_by = [&](auto verdict_on) {
    std::erase_if(jobs, [&](Job* job) {
      const Verdict verdict = verdict_on(*job);
      if (verdict != Verdict::send_again) judged(*job, verdict);
      return verdict != Verdict::send_again;
    });
  };
  while (true) {
    const bool wanted = !server_.closing() ||
                        !std::ranges::all_of(jobs, [](Job* job) { return job->calls.abandoned(); });
    const bool was_read = wanted && !link_.run([&](CasStore& store) { exchange(store, {}, jobs); });
    settle_by([&](Job& job) {
      const Verdict verdict =
          was_read ? judge(job.change.cell(), job.known.found.cell) : Verdict::send_again;
      return verdict == Verdict::send_again && job.calls.abandoned() ? Verdict::in_doubt : verdict;
    });
    if (was_read) settle_by([&](Job& job) { return send_again(job); });
    if (jobs.empty()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

/// The same bytes under the current token: of the two copies, at most one can land.
Verdict CasWorker::send_again(Job& job) {
  KnownCell& known = job.known;
  if (!link_.open()) return Verdict::send_again;
  const std::uint64_t token = std::exchange(known.token, {}).value_or(0);
  const std::string text = to_text(job.change.cell());
  switch (link_.write([&](CasStore& store) { return store.swap(known.key, text, token); }).result) {
    case Write::stored: known.read_at = {}; return Verdict::applied;
    case Write::refused:
      // The first copy was probably refused too, but a proxy could still be holding it.
      known.alone_until = Clock::now() + KnownCell::race_life;
      return Verdict::in_doubt;
    default: return Verdict::send_again;
  }
}

void CasWorker::in_doubt(Job& job) {
  server_.retire_writer();
  job.offer = 0;  // the cell may name it
  const Outcome doubt(Effect::in_doubt, Reason::unavailable,
                      server_.describe("a write to " + job.known.key + " got no answer"));
  log(server_.options().log, LogLevel::warning, doubt.detail());
  job.change.in_doubt(doubt);
}

}  // namespace stockcas::detail
