#pragma once

#include <mutex>
#include <thread>

#include "core/call_queue.hpp"

namespace stockcas::detail {

template <class Key, class Request, class Result>
class Dispatcher;

/// One attempt's share of a lane, oldest call first, as its worker sees it.
///
/// The timer may answer a call at any moment. Until `seal` it says "not applied", so nothing may
/// be written before that. Calls left unanswered go back to the front of the lane, where they count
/// as not applied again unless they are doubted.
template <class Key, class Request, class Result>
class Batch {
 public:
  using Queue = CallQueue<Key, Request, Result>;

  explicit Batch(Dispatcher<Key, Request, Result>& owner) : owner_(owner) {}

  [[nodiscard]] const Key& key() const { return *attempt_.lane->key; }
  [[nodiscard]] std::size_t size() const { return attempt_.lane->batch.size(); }
  /// `seal` and `gather` invalidate the reference.
  [[nodiscard]] Request& operator[](std::size_t i) { return attempt_.lane->batch[i].request; }
  [[nodiscard]] Deadline deadline(std::size_t i) const { return attempt_.lane->batch[i].deadline; }

  /// Drops the calls that ran out of time, which renumbers the rest. From here on a call that
  /// runs out of time is in doubt.
  void seal() {
    const std::lock_guard lock(owner_.mutex_);
    owner_.queue_.seal(attempt_);
  }
  [[nodiscard]] bool sealed() const { return attempt_.sealed; }

  /// Undoes `seal`, for a worker that tries again within one attempt: the write did not happen.
  /// If it `lost_race`, a call that now runs out of time is told `contended`.
  void unseal(bool lost_race) {
    const std::lock_guard lock(owner_.mutex_);
    owner_.queue_.unseal(attempt_, lost_race);
  }
  [[nodiscard]] int lost_races(std::size_t i) const { return attempt_.lane->batch[i].lost_races; }

  /// Sleeps for `pause`. If another lane needs this worker, it returns false instead: the attempt
  /// must then end, and the next one begins after the pause.
  [[nodiscard]] bool rest(Clock::duration pause) {
    std::unique_lock lock(owner_.mutex_);
    const bool needed = owner_.queue_.next_key(Clock::now() + pause) != nullptr;
    lock.unlock();
    if (needed) postpone(pause);
    if (!needed) std::this_thread::sleep_for(pause);
    return !needed;
  }

  /// Puts a request of the library's own before call `i`. It counts as doubted, so `fail` keeps it.
  /// REQUIRES: no call from `i` on has been answered.
  void insert(std::size_t i, Request request, Deadline deadline) {
    const std::lock_guard lock(owner_.mutex_);
    auto& calls = attempt_.lane->batch;
    attempt_.decisions.reserve(calls.size() + 1);
    calls.insert(calls.begin() + static_cast<std::ptrdiff_t>(i), {.request = std::move(request),
                                                                  .done = [](const Result&) {},
                                                                  .submitted = Clock::now(),
                                                                  .deadline = deadline,
                                                                  .chore = true,
                                                                  .doubted = true});
    owner_.watch(deadline);
  }

  /// Appends the lane's other calls, sealed if the batch is.
  void gather() {
    const std::lock_guard lock(owner_.mutex_);
    owner_.queue_.gather(attempt_);
  }

  /// Every call has run out of time.
  [[nodiscard]] bool abandoned() const {
    const std::lock_guard lock(owner_.mutex_);
    return std::ranges::all_of(attempt_.lane->batch,
                               [](const auto& call) { return call.state == CallState::finished; });
  }

  /// Makes the call's result from `args`. It is delivered when the attempt ends.
  template <class... Args>
  Result& answer(std::size_t i, Args&&... args) {
    return attempt_.decision(i).answer.emplace(std::forward<Args>(args)...);
  }

  /// Ends this attempt and delivers its answers now, while the worker goes on with its other keys.
  /// The batch must not be used again.
  void end() { owner_.end_early(*this); }

  /// Answers every call with `failure`, but for the doubted ones, which are retried.
  void fail(const Outcome& failure) {
    for (std::size_t i = 0; i < size(); ++i) {
      if (!doubted(i)) answer(i, Result(failure));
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
  /// Puts the next attempt ahead of every other lane's, because it continues this one.
  void resume() { attempt_.urgent = true; }
  /// Sends an unanswered call to the back of another lane.
  void move(std::size_t i, Key key) {
    attempt_.decision(i).destination = std::make_unique<Key>(std::move(key));
  }

  /// The call's write got no answer: it stays in doubt until a later attempt answers it.
  void doubt(std::size_t i) { attempt_.lane->batch[i].doubted = true; }
  [[nodiscard]] bool doubted(std::size_t i) const { return attempt_.lane->batch[i].doubted; }

 private:
  friend class Dispatcher<Key, Request, Result>;

  Dispatcher<Key, Request, Result>& owner_;
  typename Queue::Attempt attempt_;
};

}  // namespace stockcas::detail
