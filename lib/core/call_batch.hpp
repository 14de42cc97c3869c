#pragma once

#include <mutex>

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

  Batch(Queue& queue, std::mutex& mutex) : queue_(queue), mutex_(mutex) {}

  [[nodiscard]] const Key& key() const { return *attempt_.lane->key; }
  [[nodiscard]] std::size_t size() const { return attempt_.lane->batch.size(); }
  /// `seal` and `gather` invalidate the reference.
  [[nodiscard]] Request& operator[](std::size_t i) { return attempt_.lane->batch[i].request; }
  [[nodiscard]] Deadline deadline(std::size_t i) const { return attempt_.lane->batch[i].deadline; }

  /// Drops the calls that ran out of time, which renumbers the rest. From here on a call that
  /// runs out of time is in doubt.
  void seal() {
    const std::lock_guard lock(mutex_);
    queue_.seal(attempt_);
  }
  [[nodiscard]] bool sealed() const { return attempt_.sealed; }

  /// Appends the lane's other calls, sealed if the batch is.
  void gather() {
    const std::lock_guard lock(mutex_);
    queue_.gather(attempt_);
  }

  /// Every call has run out of time.
  [[nodiscard]] bool abandoned() const {
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(attempt_.lane->batch,
                               [](const auto& call) { return call.state == CallState::finished; });
  }

  /// Makes the call's result from `args`. It is delivered when the attempt ends.
  template <class... Args>
  Result& answer(std::size_t i, Args&&... args) {
    return attempt_.decision(i).answer.emplace(std::forward<Args>(args)...);
  }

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

  Queue& queue_;
  std::mutex& mutex_;
  typename Queue::Attempt attempt_;
};

}  // namespace stockcas::detail
