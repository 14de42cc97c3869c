#pragma once

#include <algorithm>
#include <cassert>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "core/backoff.hpp"
#include "core/intake.hpp"
#include "core/outcomes.hpp"
#include "core/threads.hpp"

namespace stockcas::detail {

struct DispatcherOptions {
  std::size_t workers = 1;
  std::size_t max_pending = limits::pending_calls;
  std::size_t max_batch = limits::pending_calls;
  Backoff backoff{};
  Log log{};
  std::size_t max_keys = 1;  ///< How many keys one worker is given at once.
};

/// Where a call stands, which decides what it is told if its deadline passes.
enum class CallState : std::uint8_t {
  unsent,    ///< Nothing has been written for it: it would be told `not_applied`.
  sealed,    ///< The current attempt may be writing for it: `in_doubt`, until the attempt ends.
  doubted,   ///< A write for it got no reply: `in_doubt`, until a later attempt answers it.
  finished,  ///< It was answered or moved to another lane, and only its slot is left.
};

/// Calls that wait for a server, in one lane for each key. A lane has one attempt at a time, which
/// goes through `begin`, any `gather` and `seal`, `settle` and `release`.
///
/// There are no threads, locks or clocks here: Dispatcher supplies them. Only `begin` and `gather`
/// throw (std::bad_alloc, changing nothing), so no call is lost when memory runs out.
template <class Key, class Request, class Result>
class CallQueue {
 public:
  using Callback = std::function<void(Result)>;

  /// A crowd has many thousands waiting, and their size is much of what an asynchronous take costs.
  struct Call {
    Request request;
    Callback done;
    Deadline submitted;
    Deadline deadline;
    int lost_races = 0;
    CallState state = CallState::unsent;
    Recipient recipient = Recipient::library;
    bool chore = false;    // the library's own: not subject to `max_pending`, and not counted
    bool failed = false;   // it was in the attempt that met its lane's `last_failure`
    bool doubted = false;  // the worker's note, from which `settle` makes the state
  };

  struct Lane;
  using Schedule = std::multimap<Deadline, Lane*>;

  struct Lane {
    const Key* key = nullptr;
    std::vector<Call> batch;  // the current attempt's calls, or those that the last one left
    std::optional<Outcome> last_failure;
    typename Schedule::iterator turn;
    typename Schedule::node_type held;  // `turn` during an attempt; putting it back cannot fail
    // The calls behind the batch. Callers write this while the worker reads `batch`, so the other
    // fields stand between the two, to keep them off one cache line.
    std::vector<Call> waiting;
  };

  /// What the worker has decided about one call.
  struct Decision {
    // Written out, because a defaulted one would have the whole object zeroed.
    Decision() {}
    std::optional<Result> answer;
    std::unique_ptr<Key> destination;
  };

  /// One try at a lane's oldest calls. It belongs to the worker, which fills it in without a lock.
  struct Attempt {
    /// Needs no memory, because `begin` and `gather` have reserved it.
    Decision& decision(std::size_t i) {
      while (decisions.size() <= i) decisions.emplace_back();
      return decisions[i];
    }

    Lane* lane = nullptr;
    std::vector<Decision> decisions;  // for the first so many calls in `lane->batch`
    bool sealed = false;
    bool urgent = false;
    std::optional<Outcome> failure;  // why the unanswered calls are to be retried
    std::optional<Clock::duration> pause;
    bool polled = false;           // the failure is no lost race
    bool left_calls = false;       // `settle` found some with no answer
    bool answers_library = false;  // and some answers that are not for a user's callback
  };

  /// A call that ran out of time, for the owner to answer.
  struct Late {
    Callback done;
    Outcome outcome;
    Recipient recipient = Recipient::library;
  };

  explicit CallQueue(const DispatcherOptions& options)
      : max_batch_(options.max_batch), backoff_(options.backoff), intake_(options.max_pending) {}

  [[nodiscard]] Intake& intake() { return intake_; }
  [[nodiscard]] const Stats& stats() const { return intake_.stats(); }
  [[nodiscard]] std::size_t lanes() const { return lanes_.size(); }
  /// When the next lane wants an attempt. Nothing if every lane has one already.
  [[nodiscard]] std::optional<Deadline> next_turn() const {
    if (schedule_.empty()) return std::nullopt;
    return schedule_.begin()->first;
  }

  /// The key of the lane whose turn came first. Null if no lane's has come.
  [[nodiscard]] const Key* next_key(Deadline now) const {
    if (schedule_.empty() || schedule_.begin()->first > now) return nullptr;
    return schedule_.begin()->second->key;
  }

  /// Queues `call`, or leaves it as it is and returns its refusal.
  template <class KeyLike>
  std::optional<Outcome> push(const KeyLike& key, Call& call) {
    // A chore may follow from an answer, so it is let in for as long as there is a worker for it.
    if (call.chore && intake_.closed() && lanes_.empty()) return refused(Reason::shutting_down);
    if (const auto reason = call.chore ? std::nullopt : intake_.admit()) return refused(*reason);
    const bool late = call.deadline <= call.submitted;
    if (!late && enqueue(key, call, call.submitted)) return std::nullopt;
    Outcome refusal = late ? refused(Reason::timed_out) : out_of_memory();
    finish(call, refusal, call.submitted);
    return refusal;
  }

  /// Starts an attempt at the lane whose turn came first. False if no lane's has come.
  bool begin(Attempt& attempt, Deadline now) {
    if (next_key(now) == nullptr) return false;
    Lane& lane = *schedule_.begin()->second;
    attempt.lane = &lane;
    attempt.sealed = attempt.urgent = attempt.polled = false;
    attempt.failure.reset();
    attempt.pause.reset();
    attempt.decisions.clear();
    attempt.decisions.reserve(std::min(max_batch_, lane.batch.size() + lane.waiting.size()));
    if (lane.batch.empty() && lane.waiting.size() <= max_batch_) lane.batch.swap(lane.waiting);
    gather(attempt);
    lane.held = schedule_.extract(lane.turn);
    return true;
  }

  /// Adds the waiting calls to the attempt, up to `max_batch`.
  void gather(Attempt& attempt) {
    std::vector<Call>& batch = attempt.lane->batch;
    std::vector<Call>& waiting = attempt.lane->waiting;
    const auto end = waiting.begin() + std::min(max_batch_ - batch.size(), waiting.size());
    const std::size_t first = batch.size();
    attempt.decisions.reserve(first + (end - waiting.begin()));
    batch.insert(batch.end(), std::move_iterator(waiting.begin()), std::move_iterator(end));
    waiting.erase(waiting.begin(), end);
    for (std::size_t i = first; attempt.sealed && i < batch.size(); ++i) seal(batch[i]);
  }

  /// Drops the calls that ran out of time, and lets the attempt write for the rest.
  void seal(Attempt& attempt) {
    std::vector<Call>& calls = attempt.lane->batch;
    attempt.sealed = true;
    bool any_late = false;
    for (Call& call : calls) {
      seal(call);
      any_late |= is_finished(call);
    }
    if (!any_late) return;
    std::size_t kept = 0;
    for (std::size_t i = 0; i < attempt.decisions.size(); ++i) {
      if (!is_finished(calls[i])) std::swap(attempt.decisions[kept++], attempt.decisions[i]);
    }
    attempt.decisions.resize(kept);
    std::erase_if(calls, is_finished);
  }

  /// The attempt's write is known not to have happened. If `lost`, that was to another writer.
  void unseal(Attempt& attempt, bool lost) {
    Lane& lane = *attempt.lane;
    attempt.sealed = false;
    for (Call& call : lane.batch) {
      if (call.state == CallState::sealed) call.state = CallState::unsent;
      call.failed |= lost;
      call.lost_races += lost;
    }
    if (!lost) return;
    lane.last_failure = refused(Reason::contended);
    intake_.attempted(lane.batch.size(), true);
  }

  /// Replaces the attempt's decisions by `failure`, which is in doubt for any call it may have
  /// written.
  static void abort(Attempt& attempt, const Outcome& failure) {
    for (std::size_t i = 0; i < attempt.lane->batch.size(); ++i) {
      const bool doubted = attempt.sealed || attempt.lane->batch[i].doubted;
      attempt.decision(i).answer.emplace(
          restate(doubted ? Effect::in_doubt : Effect::not_applied, failure.reason(), &failure));
    }
  }

  /// Acts on the attempt's decisions. The owner must then deliver every answer that is left in
  /// them; until `release`, nothing here touches the callback or request of such a call.
  void settle(Attempt& attempt, Deadline now) {
    Lane& lane = *attempt.lane;
    const bool failed = attempt.failure.has_value();
    const bool lost = failed && attempt.failure->reason() == Reason::contended && !attempt.polled;
    intake_.attempted(lane.batch.size(), lost);
    loss_rate_ += (static_cast<double>(lost) - loss_rate_) / 8;
    if (failed && !attempt.pause) attempt.pause = pause(backoff_, loss_rate_);
    if (failed) lane.last_failure = std::move(attempt.failure);

    attempt.left_calls = attempt.answers_library = false;
    for (std::size_t i = 0; i < lane.batch.size(); ++i) {
      Call& call = lane.batch[i];
      auto& [answer, destination] = attempt.decision(i);
      if (is_finished(call)) {
        answer.reset();
        continue;
      }
      if (!answer && lost && !call.doubted && ++call.lost_races >= backoff_.max_attempts) {
        answer.emplace(restate(Effect::not_applied, Reason::contended, cause_in(lane)));
      }
      if (answer) {
        attempt.answers_library |= call.recipient == Recipient::library;
        finish(call, *answer, now);
        continue;
      }
      attempt.left_calls = true;
      call.state = call.doubted ? CallState::doubted : CallState::unsent;
      call.failed = !destination && (call.failed || failed);
      if (destination && enqueue(*destination, call, now)) call.state = CallState::finished;
    }
  }

  /// Ends the attempt. Its unanswered calls stay at the front of the lane.
  void release(Attempt& attempt, Deadline now) {
    Lane& lane = *std::exchange(attempt.lane, nullptr);
    if (attempt.left_calls) {
      std::erase_if(lane.batch, is_finished);
    } else {
      lane.batch.clear();
    }
    if (lane.batch.empty() && lane.waiting.empty()) {
      last_lane_ = nullptr;
      lanes_.erase(lanes_.find(*lane.key));
      return;
    }
    lane.held.key() = attempt.urgent ? Deadline() : now + attempt.pause.value_or(Clock::duration());
    lane.turn = schedule_.insert(std::move(lane.held));
  }

  /// Moves to `late` the calls whose deadline has passed, and from `cutoff` on, all of them.
  /// Returns when to look again. If `late` cannot grow, the rest are left for then.
  Deadline expire(Deadline now, Deadline cutoff, std::vector<Late>& late) {
    last_lane_ = nullptr;
    Deadline next = now < cutoff ? cutoff : Deadline::max();
    const auto check = [&](Call& call, const Lane& lane) {
      if (is_finished(call)) return;
      if (now < call.deadline && now < cutoff) {
        next = std::min(next, call.deadline);
      } else if (!try_to_allocate([&] { late.emplace_back(); })) {
        next = now;
      } else {
        late.back() = {std::exchange(call.done, nullptr), late_outcome(call, lane, now),
                       call.recipient};
        finish(call, late.back().outcome, now);
      }
    };
    for (auto entry = lanes_.begin(); entry != lanes_.end();) {
      Lane& lane = entry->second;
      for (Call& call : lane.batch) check(call, lane);
      for (Call& call : lane.waiting) check(call, lane);
      std::erase_if(lane.waiting, is_finished);
      // A worker refers to its calls by position, so its batch is left as it is.
      if (!lane.held) std::erase_if(lane.batch, is_finished);
      const bool empty = !lane.held && lane.batch.empty() && lane.waiting.empty();
      if (empty) schedule_.erase(lane.turn);
      entry = empty ? lanes_.erase(entry) : std::next(entry);
    }
    return next;
  }

 private:
  static bool is_finished(const Call& call) { return call.state == CallState::finished; }

  static void seal(Call& call) {
    if (call.state == CallState::unsent) call.state = CallState::sealed;
  }

  static const Outcome* cause_in(const Lane& lane) {
    return lane.last_failure ? &*lane.last_failure : nullptr;
  }

  static Outcome late_outcome(const Call& call, const Lane& lane, Deadline now) {
    const Outcome* cause = call.failed ? cause_in(lane) : nullptr;
    Reason reason = cause != nullptr ? cause->reason() : Reason::timed_out;
    if (now < call.deadline) reason = Reason::shutting_down;
    return restate(call.state == CallState::unsent ? Effect::not_applied : Effect::in_doubt, reason,
                   cause);
  }

  /// REQUIRES: the call has not been answered, so that none is answered twice.
  void finish(Call& call, const Outcome& outcome, Deadline now) {
    assert(!is_finished(call));
    call.state = CallState::finished;
    if (!call.chore) intake_.answered(outcome, now - call.submitted);
  }

  /// False, with `call` intact, if there is no memory.
  template <class KeyLike>
  bool enqueue(const KeyLike& key, Call& call, Deadline now) {
    if (last_lane_ == nullptr || *last_lane_->key != key) {
      const auto found = lanes_.find(key);
      last_lane_ = found == lanes_.end() ? nullptr : &found->second;
    }
    if (last_lane_ != nullptr) {
      return try_to_allocate([&] { last_lane_->waiting.push_back(std::move(call)); });
    }
    auto entry = lanes_.end();
    const bool opened = try_to_allocate([&] {
      entry = lanes_.try_emplace(Key(key)).first;
      Lane& lane = entry->second;
      lane.key = &entry->first;
      lane.waiting.reserve(1);
      lane.turn = schedule_.emplace_hint(schedule_.end(), now, &lane);
      lane.waiting.push_back(std::move(call));
    });
    if (!opened && entry != lanes_.end()) lanes_.erase(entry);
    return opened;
  }

  const std::size_t max_batch_;
  const Backoff backoff_;
  Intake intake_;
  std::map<Key, Lane, std::less<>> lanes_;
  Lane* last_lane_ = nullptr;  // where the last call went, and where a crowd's next one will
  Schedule schedule_;          // the lanes that have no attempt, by when they want one
  double loss_rate_ = 0;       // a moving average over recent attempts
};

}  // namespace stockcas::detail
