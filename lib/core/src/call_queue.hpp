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

#include "core/src/admission.hpp"
#include "core/src/backoff.hpp"
#include "core/src/outcomes.hpp"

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
enum class CallState {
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

  struct Call {
    Request request;
    Callback done;
    Deadline submitted;
    Deadline deadline;
    std::shared_ptr<const Outcome> last_failure{};
    int lost_races = 0;
    CallState state = CallState::unsent;
    bool chore = false;  // the library's own: not subject to `max_pending`, and not counted
  };

  struct Lane;
  using Schedule = std::multimap<Deadline, Lane*>;

  struct Lane {
    const Key* key = nullptr;
    std::vector<Call> batch;    // the current attempt's calls, or those that the last one left
    std::vector<Call> waiting;  // the calls behind them
    typename Schedule::iterator turn;
    typename Schedule::node_type held;  // `turn` during an attempt; putting it back cannot fail
  };

  /// What the worker has decided about one call.
  struct Decision {
    // Written out, because a defaulted one would have the whole object zeroed, under the lock.
    Decision() {}
    std::optional<Result> answer;
    std::optional<Key> destination;
    bool doubted = false;
  };

  /// One try at a lane's oldest calls. It belongs to the worker, which fills it in without a lock.
  struct Attempt {
    Lane* lane = nullptr;
    std::vector<Decision> decisions;  // one for each call in `lane->batch`
    bool sealed = false;
    bool urgent = false;
    std::shared_ptr<const Outcome> failure;  // why the unanswered calls are to be retried
    std::optional<Clock::duration> pause;
    bool polled = false;  // the failure is no lost race
  };

  /// A call that ran out of time, for the owner to answer.
  struct Late {
    Callback done;
    Outcome outcome;
  };

  explicit CallQueue(const DispatcherOptions& options)
      : max_batch_(options.max_batch), backoff_(options.backoff), admission_(options.max_pending) {}

  [[nodiscard]] Admission& admission() { return admission_; }
  [[nodiscard]] const Stats& stats() const { return admission_.stats(); }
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
    if (call.chore && admission_.closed()) return refused(Reason::shutting_down);
    if (const auto reason = call.chore ? std::nullopt : admission_.admit()) return refused(*reason);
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
    enter_new_calls(attempt);
    gather(attempt, [](const Request&) { return true; });
    lane.held = schedule_.extract(lane.turn);
    return true;
  }

  /// Adds to the attempt those waiting calls that `fit`, up to `max_batch`.
  template <class Predicate>
  void gather(Attempt& attempt, Predicate fits) {
    Lane& lane = *attempt.lane;
    if (lane.waiting.empty()) return;
    const std::size_t room = std::min(max_batch_, lane.batch.size() + lane.waiting.size());
    lane.batch.reserve(room);
    attempt.decisions.reserve(room);
    for (std::size_t i = 0; i < lane.waiting.size() && lane.batch.size() < room; ++i) {
      if (!fits(std::as_const(lane.waiting[i].request))) continue;
      lane.batch.push_back(std::move(lane.waiting[i]));
      lane.waiting[i].state = CallState::finished;
      enter_new_calls(attempt);
    }
    std::erase_if(lane.waiting, is_finished);
  }

  /// Drops the calls that ran out of time, and lets the attempt write for the rest.
  void seal(Attempt& attempt) {
    std::vector<Call>& calls = attempt.lane->batch;
    std::size_t kept = 0;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (calls[i].state == CallState::unsent) calls[i].state = CallState::sealed;
      if (is_finished(calls[i])) continue;
      if (kept != i) attempt.decisions[kept] = std::move(attempt.decisions[i]);
      ++kept;
    }
    attempt.decisions.resize(kept);
    std::erase_if(calls, is_finished);
    attempt.sealed = true;
  }

  /// Replaces the attempt's decisions by `failure`, which is in doubt for any call it may have
  /// written.
  static void abort(Attempt& attempt, const Outcome& failure) {
    for (Decision& decision : attempt.decisions) {
      const Effect effect =
          attempt.sealed || decision.doubted ? Effect::in_doubt : Effect::not_applied;
      decision.answer.emplace(restate(effect, failure.reason(), &failure));
    }
  }

  /// Acts on the attempt's decisions. The owner must then deliver every answer that is left in
  /// them; until `release`, nothing here touches the callback or request of such a call.
  void settle(Attempt& attempt, Deadline now) {
    const bool lost =
        attempt.failure && attempt.failure->reason() == Reason::contended && !attempt.polled;
    admission_.attempted(attempt.decisions.size(), lost);
    loss_rate_ += (static_cast<double>(lost) - loss_rate_) / 8;
    if (attempt.failure && !attempt.pause) attempt.pause = pause(backoff_, loss_rate_);

    for (std::size_t i = 0; i < attempt.decisions.size(); ++i) {
      Call& call = attempt.lane->batch[i];
      auto& [answer, destination, doubted] = attempt.decisions[i];
      if (is_finished(call)) {
        answer.reset();
        continue;
      }
      if (!answer && lost && !doubted && ++call.lost_races >= backoff_.max_attempts) {
        answer.emplace(restate(Effect::not_applied, Reason::contended, attempt.failure.get()));
      }
      if (answer) {
        finish(call, *answer, now);
        continue;
      }
      call.state = doubted ? CallState::doubted : CallState::unsent;
      if (attempt.failure) call.last_failure = attempt.failure;
      if (destination && enqueue(*destination, call, now)) call.state = CallState::finished;
    }
  }

  /// Ends the attempt. Its unanswered calls stay at the front of the lane.
  void release(Attempt& attempt, Deadline now) {
    Lane& lane = *std::exchange(attempt.lane, nullptr);
    std::erase_if(lane.batch, is_finished);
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
    const auto check = [&](Call& call) {
      if (is_finished(call)) return;
      if (now < call.deadline && now < cutoff) {
        next = std::min(next, call.deadline);
      } else if (!try_to_allocate([&] { late.emplace_back(); })) {
        next = now;
      } else {
        late.back() = {std::exchange(call.done, nullptr), late_outcome(call, now)};
        finish(call, late.back().outcome, now);
      }
    };
    for (auto entry = lanes_.begin(); entry != lanes_.end();) {
      Lane& lane = entry->second;
      std::ranges::for_each(lane.batch, check);
      std::ranges::for_each(lane.waiting, check);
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

  static Outcome late_outcome(const Call& call, Deadline now) {
    Reason reason = call.last_failure ? call.last_failure->reason() : Reason::timed_out;
    if (now < call.deadline) reason = Reason::shutting_down;
    return restate(call.state == CallState::unsent ? Effect::not_applied : Effect::in_doubt, reason,
                   call.last_failure.get());
  }

  /// Gives a decision to each call of the batch that has none yet.
  static void enter_new_calls(Attempt& attempt) {
    std::vector<Call>& calls = attempt.lane->batch;
    for (std::size_t i = attempt.decisions.size(); i < calls.size(); ++i) {
      attempt.decisions.emplace_back().doubted = calls[i].state == CallState::doubted;
      if (attempt.sealed && calls[i].state == CallState::unsent) calls[i].state = CallState::sealed;
    }
  }

  /// REQUIRES: the call has not been answered, so that none is answered twice.
  void finish(Call& call, const Outcome& outcome, Deadline now) {
    assert(!is_finished(call));
    call.state = CallState::finished;
    if (!call.chore) admission_.answered(outcome, now - call.submitted);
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
  Admission admission_;
  std::map<Key, Lane, std::less<>> lanes_;
  Lane* last_lane_ = nullptr;  // where the last call went, and where a crowd's next one will
  Schedule schedule_;          // the lanes that have no attempt, by when they want one
  double loss_rate_ = 0;       // a moving average over recent attempts
};

}  // namespace stockcas::detail
