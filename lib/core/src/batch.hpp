#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <stockcas/outcome.hpp>

#include "core/src/dispatcher.hpp"

namespace stockcas::detail {

template <class Request, class Result>
class Batcher;

// Batcher's batch shares its name with Dispatcher's, and has no Key.
template <class Key, class Request, class Result = void>
class Batch;

/// One call, from `submit` to its answer.
template <class Request, class Result>
struct Job {
  Request request;
  Deadline deadline;
  std::function<void(Result)> done;  // empty once the timer has answered
  Reason if_late = Reason::timed_out;
  int lost_races = 0;
  bool sent = false;     // a write for it may be on its way
  bool doubted = false;  // an earlier write for it got no answer
};

/// The calls for one key. At most one worker serves a lane at a time.
template <class Request, class Result>
struct Lane {
  std::string key;
  std::vector<Job<Request, Result>> waiting;
  std::vector<Job<Request, Result>> running;
};

/// One attempt's share of a lane, oldest call first, as its worker sees it.
///
/// The timer may answer a call at any moment. Until `seal` it says "not applied", so nothing may
/// be written before that. Calls left unanswered go back to the front of the lane.
template <class Request, class Result>
class Batch<Request, Result, void> {
 public:
  [[nodiscard]] const std::string& key() const { return lane_.key; }
  [[nodiscard]] std::size_t size() const { return lane_.running.size(); }
  [[nodiscard]] Request& operator[](std::size_t i) { return lane_.running[i].request; }

  /// Drops the calls that ran out of time, which renumbers the rest. From here on a call that
  /// runs out of time is in doubt.
  void seal() {
    const std::lock_guard lock(mutex_);
    std::erase_if(lane_.running, [](const auto& job) { return !job.done; });
    for (auto& job : lane_.running) job.sent = true;
  }

  /// Appends to a sealed batch the calls that arrived after it began.
  void gather() {
    const std::lock_guard lock(mutex_);
    const std::size_t first = size();
    fill();
    for (std::size_t i = first; i < size(); ++i) lane_.running[i].sent = true;
  }

  /// Before `seal`: appends those of the calls that arrived since the batch began that `fit`.
  template <class Predicate>
  void gather_if(Predicate fit) {
    const std::lock_guard lock(mutex_);
    auto& [key, waiting, running] = lane_;
    for (auto& job : waiting) {
      if (size() == limit_) break;
      if (!fit(job.request)) continue;
      running.push_back(std::exchange(job, {}));
    }
    std::erase_if(waiting, [](const auto& job) { return !job.done; });
  }

  /// Every call has run out of time.
  [[nodiscard]] bool abandoned() const {
    const std::lock_guard lock(mutex_);
    return std::ranges::none_of(lane_.running, [](const auto& job) { return bool(job.done); });
  }

  /// Makes the call's result from `args`. It is delivered when the attempt ends.
  template <class... Args>
  Result& answer(std::size_t i, Args&&... args) {
    answers_.resize(size());
    return answers_[i].emplace(std::forward<Args>(args)...);
  }

  /// Answers every call with `failure`, but for the doubted ones, which are retried.
  void fail(const Outcome& failure) {
    for (std::size_t i = 0; i < size(); ++i) {
      if (!doubted(i)) answer(i, Result(failure));
    }
    retry(failure.reason());
  }

  /// Backs off before the next attempt. A call that runs out of time meanwhile is told `reason`.
  void retry(Reason reason) { retry_reason_ = reason; }
  void retry(const Outcome& failure) { retry(failure.reason()); }
  /// Waits this long before the next attempt, though nothing went wrong.
  void postpone(Clock::duration pause) { pause_ = pause; }
  /// Sends an unanswered call to another lane.
  void move(std::size_t i, std::string key) {
    moves_.resize(size());
    moves_[i] = std::move(key);
  }

  /// The call's write got no answer: it stays in doubt until a later attempt answers it.
  void doubt(std::size_t i) { lane_.running[i].doubted = true; }
  [[nodiscard]] bool doubted(std::size_t i) const { return lane_.running[i].doubted; }

 private:
  friend class Batcher<Request, Result>;

  Batch(Lane<Request, Result>& lane, std::mutex& mutex, std::size_t limit,
        std::vector<std::optional<Result>>& answers)
      : lane_(lane), mutex_(mutex), limit_(limit), answers_(answers) {
    fill();
  }

  void fill() {
    auto& [key, waiting, running] = lane_;
    if (running.empty() && waiting.size() <= limit_) return running.swap(waiting);
    const auto end = std::next(waiting.begin(), std::min(waiting.size(), limit_ - size()));
    std::move(waiting.begin(), end, std::back_inserter(running));
    waiting.erase(waiting.begin(), end);
  }

  Lane<Request, Result>& lane_;
  std::mutex& mutex_;
  std::size_t limit_;
  std::vector<std::optional<Result>>& answers_;  // the worker's, to keep its capacity
  std::vector<std::optional<std::string>> moves_;
  std::optional<Reason> retry_reason_;
  Clock::duration pause_{};
};

}  // namespace stockcas::detail
