#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core/clock.hpp"
#include "core/threads.hpp"

namespace stockcas::detail {

template <class Key, class Request, class Result>
class Dispatcher;

/// The calls that wait for one key: its lane. One worker at a time makes an attempt at the oldest
/// of them, and the public functions are that worker's view.
///
/// The timer may answer a call at any moment. Until `seal` it says "not applied", so nothing may
/// be written before that. Calls left unanswered stay at the front of the lane, where they count as
/// not applied again unless they are doubted.
template <class Key, class Request, class Result>
class Batch {
 public:
  using Owner = Dispatcher<Key, Request, Result>;

  /// A new lane has its turn `now`, and room for its first call.
  Batch(Owner& owner, Deadline now) : owner_(owner) {
    waiting_.reserve(1);
    turn_ = owner.schedule_.emplace_hint(owner.schedule_.end(), now, this);
  }

  [[nodiscard]] const Key& key() const { return *key_; }
  [[nodiscard]] std::size_t size() const { return calls_.size(); }
  /// `seal` and `gather` invalidate the reference.
  [[nodiscard]] Request& operator[](std::size_t i) { return calls_[i].request; }
  [[nodiscard]] Deadline deadline(std::size_t i) const { return calls_[i].deadline; }

  /// Drops the calls that ran out of time, which renumbers the rest. From here on a call that
  /// runs out of time is in doubt.
  void seal() {
    const std::lock_guard lock(owner_.mutex_);
    std::size_t kept = 0;
    for (std::size_t i = 0; i < size(); ++i) {
      calls_[i].in_doubt = true;
      if (calls_[i].finished) answers_[i].reset();
      if (!calls_[i].finished && kept++ != i) answers_[kept - 1].swap(answers_[i]);
    }
    if (kept < size()) std::erase_if(calls_, is_finished);
    attempt_.sealed = true;
  }
  [[nodiscard]] bool sealed() const { return attempt_.sealed; }

  /// Undoes `seal`, for a worker that tries again within one attempt: the write did not happen.
  void unseal() {
    const std::lock_guard lock(owner_.mutex_);
    for (Call& call : calls_) call.in_doubt = call.doubted;
    attempt_.sealed = false;
  }

  /// Counts a lost race, for such a worker. False if some calls have now lost `max_attempts`. They
  /// are answered `contended`, so the attempt must end.
  bool lose_race() {
    retry(refused(Reason::contended));
    const std::lock_guard lock(owner_.mutex_);
    return end_try();
  }

  /// Sleeps for `pause`. If another lane needs this worker, it returns false instead: the attempt
  /// must then end, and the next one begins after the pause.
  [[nodiscard]] bool rest(Clock::duration pause) {
    std::unique_lock lock(owner_.mutex_);
    const bool needed = owner_.next_turn() <= Clock::now() + pause;
    lock.unlock();
    needed ? postpone(pause) : std::this_thread::sleep_for(pause);
    return !needed;
  }

  /// Puts a chore before call `i`.
  void insert(std::size_t i, Request request, Deadline deadline) {
    const std::lock_guard lock(owner_.mutex_);
    answers_.emplace(answers_.begin() + static_cast<std::ptrdiff_t>(i));
    calls_.insert(calls_.begin() + static_cast<std::ptrdiff_t>(i),
                  {std::move(request), [](const Result&) {}, deadline, Recipient::chore});
    owner_.watch(deadline);
  }

  /// Appends the lane's other calls, sealed if the batch is.
  void gather() {
    const std::lock_guard lock(owner_.mutex_);
    take_waiting_calls();
  }

  /// Every call has run out of time.
  [[nodiscard]] bool abandoned() const {
    const std::lock_guard lock(owner_.mutex_);
    return std::ranges::all_of(calls_, is_finished);
  }

  /// Makes the call's result from `args`. It is delivered when the attempt ends.
  template <class... Args>
  Result& answer(std::size_t i, Args&&... args) {
    return answers_[i].emplace(std::forward<Args>(args)...);
  }

  /// Ends this attempt and delivers its answers now, while the worker goes on with its other keys.
  /// The batch must not be used again.
  void end() { owner_.end_early(*this); }

  /// Answers every call with `failure`, but for the doubted ones and the chores, which are retried.
  void fail(const Outcome& failure) {
    for (Call& call : calls_) {
      if (is_chore(call)) postpone(owner_.options_.backoff.max);
      if (!is_chore(call) && !call.doubted) answer_to(call).emplace(failure);
    }
    retry(failure);
  }

  /// Backs off before the next attempt. A call that then runs out of time or attempts is given the
  /// reason and detail of `failure`. The reason `contended` counts as a lost race.
  void retry(const Outcome& failure) { attempt_.failure = failure; }
  /// Waits this long before the next attempt, in place of any back-off.
  void postpone(Clock::duration pause) { attempt_.pause = pause; }
  /// The calls are waiting for `cause` to pass. They are tried again after `pause`, as often as
  /// their deadlines allow, and are given `cause` if they run out of time.
  void poll(const Outcome& cause, Clock::duration pause) {
    retry(cause);
    postpone(pause);
    attempt_.polled = true;
  }
  /// Puts the next attempt ahead of every other lane's, because it continues this one. If it is to
  /// be `alone`, its worker is given no other key, whatever `max_keys` allows.
  void resume(bool alone = false) {
    attempt_.resumes = true;
    attempt_.alone = alone;
  }
  /// Sends an unanswered call to the back of another lane.
  void move(std::size_t i, Key key) { calls_[i].moves_to = std::make_unique<Key>(std::move(key)); }

  /// The call's write got no answer: it stays in doubt until a later attempt answers it.
  void doubt(std::size_t i) { calls_[i].doubted = true; }
  [[nodiscard]] bool doubted(std::size_t i) const { return calls_[i].doubted; }

 private:
  friend Owner;
  using Schedule = std::multimap<Deadline, Batch*>;

  struct Call : CallTimes {
    Call(Request&& asked, std::function<void(Result)>&& callback, CallTimes times, Recipient to)
        : CallTimes(times), request(std::move(asked)), done(std::move(callback)), recipient(to) {}

    Request request;
    std::function<void(Result)> done;
    Recipient recipient;
    // What the timer goes by, under the owner's lock.
    bool in_doubt = false;  // a write for it may land
    bool failed = false;    // it was in the attempt that met `last_failure_`
    bool finished = false;  // it was answered or moved, and only its slot is left
    // The worker's notes, which need no lock.
    bool doubted = false;
    int lost_races = 0;
    std::unique_ptr<Key> moves_to;
  };

  static bool is_finished(const Call& call) { return call.finished; }
  static bool is_chore(const Call& call) { return call.recipient == Recipient::chore; }

  std::optional<Result>& answer_to(const Call& call) { return answers_[&call - calls_.data()]; }

  // The rest runs under the owner's lock.

  void take_waiting_calls() {
    // `insert` can take a batch past `max_batch`.
    const std::size_t room = std::max(owner_.options_.max_batch, size()) - size();
    const std::size_t count = std::min(room, waiting_.size());
    answers_.resize(size() + count);
    if (calls_.empty() && count == waiting_.size() && !attempt_.sealed)
      return calls_.swap(waiting_);
    const auto end = waiting_.begin() + count;
    auto added =
        calls_.insert(calls_.end(), std::move_iterator(waiting_.begin()), std::move_iterator(end));
    for (; added != calls_.end(); ++added) added->in_doubt |= attempt_.sealed;
    waiting_.erase(waiting_.begin(), end);
  }

  /// Counts one try at the server, whose write can no longer land. False if a call gave up.
  bool end_try() {
    const bool failed = attempt_.failure.has_value();
    const bool lost = failed && attempt_.failure->reason() == Reason::contended && !attempt_.polled;
    if (failed) last_failure_ = *std::exchange(attempt_.failure, {});
    attempt_.sealed = false;
    owner_.count_try(*this, lost);
    bool all_go_on = true;
    for (Call& call : calls_) {
      if (answer_to(call)) continue;
      call.in_doubt = call.doubted;
      call.failed = !call.moves_to && (call.failed || failed);
      if (lost && !call.doubted && !is_chore(call) &&
          ++call.lost_races >= owner_.options_.backoff.max_attempts) {
        answer_to(call).emplace(restate(Effect::not_applied, Reason::contended, &last_failure_));
        all_go_on = false;
      }
    }
    return all_go_on;
  }

  /// What a call is told at its deadline, or earlier if its owner is shutting down.
  [[nodiscard]] Outcome late_outcome(const Call& call, Deadline now) const {
    const Reason reason = call.failed ? last_failure_.reason() : Reason::timed_out;
    return restate(call.in_doubt ? Effect::in_doubt : Effect::not_applied,
                   now < call.deadline ? Reason::shutting_down : reason,
                   call.failed ? &last_failure_ : nullptr);
  }

  /// What the worker has said about the current attempt, or the last.
  struct Attempt {
    Batch** slot = nullptr;            // in the worker's list of batches
    std::optional<Outcome> failure{};  // why the unanswered calls are to be retried
    std::optional<Clock::duration> pause{};
    bool polled = false;  // the failure is no lost race
    bool sealed = false;
    bool resumes = false;
    bool alone = false;
  };

  Owner& owner_;
  const Key* key_ = nullptr;
  std::vector<Call> calls_;  // the current attempt's, or those that the last one left
  // One for each of `calls_`, and empty between attempts. They are kept apart, because the size of
  // a waiting call is much of what an asynchronous take costs.
  std::vector<std::optional<Result>> answers_;
  Attempt attempt_;
  Outcome last_failure_;
  typename Schedule::iterator turn_;
  typename Schedule::node_type held_;  // `turn_` during an attempt; putting it back cannot fail
  // The calls behind the batch. Callers write this while the worker reads `calls_`, so the other
  // fields stand between the two, to keep them off one cache line.
  std::vector<Call> waiting_;
};

}  // namespace stockcas::detail
