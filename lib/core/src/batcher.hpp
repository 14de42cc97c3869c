#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "core/src/backoff.hpp"
#include "core/src/batch.hpp"
#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/tally.hpp"
#include "core/src/text.hpp"
#include "core/src/threads.hpp"

namespace stockcas::detail {

using BatcherOptions = DispatcherOptions;

/// Queues calls by key, and hands each key's queue to one worker as a batch.
///
/// Every call is answered exactly once, with no lock held: by a worker, by the timer at its
/// deadline, or at once if it is refused. Threads start when they are first needed. Thread-safe.
template <class Request, class Result>
class Batcher {
 public:
  using Callback = std::function<void(Result)>;

  /// Lives on one thread, and owns that thread's connection.
  class Worker {
   public:
    virtual ~Worker() = default;
    /// Makes one attempt. Does not throw.
    virtual void serve(Batch<Request, Result>& batch) = 0;
  };
  using MakeWorker = std::function<std::unique_ptr<Worker>()>;

  Batcher(BatcherOptions options, MakeWorker make_worker)
      : options_(std::move(options)), make_worker_(std::move(make_worker)) {}
  ~Batcher() { stop(); }
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;

  void submit(std::string_view key, Request request, Deadline deadline, Callback done) {
    std::unique_lock lock = lock_briefly(mutex_);
    if (stopping_ || stats_.pending >= options_.max_pending) {
      const Reason reason = stopping_ ? Reason::shutting_down : Reason::overloaded;
      lock.unlock();
      return refuse(refused(reason), std::move(done));
    }
    if (workers_.empty()) start();
    ++stats_.pending;
    if (deadline < next_expiry_) {
      next_expiry_ = deadline;
      timer_wakeup_.notify_one();
    }
    if (enqueue(key, {std::move(request), deadline, std::move(done)}) && recruit()) {
      lock.unlock();
      work_arrived_.notify_one();
    }
  }

  /// Answers a call that was never queued, on this thread.
  void refuse(const Outcome& outcome, Callback done) {
    {
      const std::lock_guard lock(mutex_);
      count(stats_, outcome);
    }
    run_inline([log = options_.log, outcome, done = std::move(done)] {
      deliver(done, Result(outcome), log);
    });
  }

  /// Refuses new calls, and gives the pending ones `shutdown_grace`.
  void close() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopping_, true)) return;
    cutoff_ = Clock::now() + shutdown_grace;
    next_expiry_ = std::min(next_expiry_, cutoff_);
    timer_wakeup_.notify_one();
    work_arrived_.notify_all();
  }

  /// Closes, and joins. For the owner's thread only.
  void stop() {
    close();
    for (std::thread& worker : workers_) {
      if (worker.joinable()) worker.join();
    }
    timer_wakeup_.notify_one();
    if (timer_.joinable()) timer_.join();
  }

  [[nodiscard]] Stats stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  using Job = detail::Job<Request, Result>;
  using Lane = detail::Lane<Request, Result>;
  using Answers = std::vector<std::optional<Result>>;

  // Everything below runs with `mutex_` held, except where it unlocks.

  void start() {
    if (!timer_.joinable()) timer_ = start_thread([this] { keep_deadlines(); });
    workers_.push_back(start_thread([this] { work(); }));
    ++idle_;
  }

  /// Finds a worker for a lane that needs one. True if a sleeping one has to be notified.
  bool recruit() {
    if (idle_ > 0) return true;
    try {
      if (!stopping_ && workers_.size() < options_.workers) start();
    } catch (const std::system_error&) {
      // No thread to be had: the workers that exist will come round to it.
    }
    return false;
  }

  /// True if this opened a lane. A lane is always ready, paused or with a worker.
  bool enqueue(std::string_view key, Job&& job) {
    bool opened = false;
    if (last_lane_ == nullptr || last_lane_->key != key) {
      auto found = lanes_.find(key);
      opened = found == lanes_.end();
      if (opened) found = lanes_.emplace(key, Lane{std::string(key), {}, {}}).first;
      last_lane_ = &found->second;
    }
    if (opened) ready_.push_back(last_lane_);
    last_lane_->waiting.push_back(std::move(job));
    return opened;
  }

  /// Sleeps until a lane is ready. Null once all work is done for good.
  Lane* next_lane(std::unique_lock<std::mutex>& lock) {
    while (!finished()) {
      while (!paused_.empty() && paused_.begin()->first <= Clock::now()) {
        ready_.push_back(paused_.extract(paused_.begin()).mapped());
      }
      if (!ready_.empty()) {
        Lane* lane = ready_.front();
        ready_.pop_front();
        return lane;
      }
      if (paused_.empty()) {
        work_arrived_.wait(lock);
      } else {
        work_arrived_.wait_until(lock, Deadline(paused_.begin()->first));
      }
    }
    work_arrived_.notify_all();
    return nullptr;
  }

  void work() {
    const std::unique_ptr<Worker> worker = make_worker_();
    std::vector<Job> jobs;
    Answers answers;
    std::unique_lock lock(mutex_);
    for (; Lane* lane = next_lane(lock); ++idle_) {
      --idle_;
      if ((!ready_.empty() || !paused_.empty()) && recruit()) work_arrived_.notify_one();
      Batch<Request, Result> batch(*lane, mutex_, options_.max_batch, answers);
      if (batch.size() > 0) {
        lock.unlock();
        worker->serve(batch);
        lock.lock();
        settle(batch, jobs);
        // The lane stays with this worker meanwhile, so callers that come straight back form one
        // large batch instead of many small ones.
        lock.unlock();
        const bool crowded = jobs.size() > 4;
        deliver_all(jobs, answers);
        if (crowded) yield_if_cheap();
        lock.lock();
      }
      release(*lane, batch.pause_);
    }
  }

  void deliver_all(std::vector<Job>& jobs, Answers& answers) const {
    const WakeTogether blocked_callers;
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (jobs[i].done) deliver(jobs[i].done, std::move(*answers[i]), options_.log);
    }
    jobs.clear();
    answers.clear();
  }

  /// Ends an attempt: requeues what it left unanswered. Of `jobs`, those that still have a
  /// callback are the worker's to deliver.
  void settle(Batch<Request, Result>& batch, std::vector<Job>& jobs) {
    const bool lost = batch.retry_reason_ == Reason::contended;
    ++stats_.attempts;
    stats_.conflicts += lost;
    stats_.batched += batch.size();
    stats_.largest_batch = std::max<std::uint64_t>(stats_.largest_batch, batch.size());
    loss_rate_ += (static_cast<double>(lost) - loss_rate_) / 8;
    if (batch.retry_reason_) batch.pause_ = pause(options_.backoff, loss_rate_);

    batch.answers_.resize(batch.size());
    jobs.swap(batch.lane_.running);
    std::vector<Job> again;
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      Job& job = jobs[i];
      std::optional<Result>& answer = batch.answers_[i];
      if (!job.done) continue;
      if (!answer && lost && !job.doubted && ++job.lost_races >= options_.backoff.max_attempts) {
        answer.emplace(refused(Reason::contended));
      }
      if (answer) {
        count(stats_, *answer);
        --stats_.pending;
        continue;
      }
      job.sent = job.doubted;
      job.if_late = batch.retry_reason_.value_or(job.if_late);
      if (i < batch.moves_.size() && batch.moves_[i]) {
        if (enqueue(*batch.moves_[i], std::move(job)) && recruit()) work_arrived_.notify_one();
      } else {
        again.push_back(std::move(job));
      }
      jobs[i].done = nullptr;
    }
    auto& waiting = batch.lane_.waiting;
    waiting.insert(waiting.begin(), std::move_iterator(again.begin()),
                   std::move_iterator(again.end()));
  }

  void release(Lane& lane, Clock::duration pause) {
    if (lane.waiting.empty()) {
      last_lane_ = nullptr;
      lanes_.erase(lanes_.find(lane.key));
    } else if (pause > Clock::duration::zero()) {
      paused_.emplace(Clock::now() + pause, &lane);
    } else {
      ready_.push_back(&lane);
    }
  }

  /// The timer thread. It does no I/O, so it keeps deadlines while workers are stuck in a driver.
  void keep_deadlines() {
    std::unique_lock lock(mutex_);
    while (!finished()) {
      if (Clock::now() < next_expiry_) {
        timer_wakeup_.wait_until(lock, Deadline(next_expiry_));
        continue;
      }
      auto late = expire();
      lock.unlock();
      for (auto& [done, outcome] : late) deliver(done, Result(outcome), options_.log);
      late.clear();
      lock.lock();
    }
  }

  std::vector<std::pair<Callback, Outcome>> expire() {
    const Deadline now = Clock::now();
    std::vector<std::pair<Callback, Outcome>> late;
    Deadline earliest = now < cutoff_ ? cutoff_ : Deadline::max();
    const auto check = [&](Job& job) {
      if (!job.done) return;
      if (now < job.deadline && now < cutoff_) {
        earliest = std::min(earliest, job.deadline);
        return;
      }
      const Outcome outcome(job.sent ? Effect::in_doubt : Effect::not_applied,
                            now < job.deadline ? Reason::shutting_down : job.if_late);
      count(stats_, outcome);
      --stats_.pending;
      late.emplace_back(std::exchange(job.done, nullptr), outcome);
    };
    for (auto& [key, lane] : lanes_) {
      std::ranges::for_each(lane.running, check);
      std::ranges::for_each(lane.waiting, check);
      std::erase_if(lane.waiting, [](const Job& job) { return !job.done; });
    }
    // A sweep visits every call, so a stream of expiries is taken a few milliseconds at a time.
    next_expiry_ = std::max(earliest, Clock::now() + std::chrono::milliseconds(2));
    return late;
  }

  [[nodiscard]] bool finished() const { return stopping_ && lanes_.empty(); }

  const BatcherOptions options_;
  const MakeWorker make_worker_;

  mutable std::mutex mutex_;
  StringMap<Lane> lanes_;
  Lane* last_lane_ = nullptr;  // where the last call went, and where a crowd's next one will
  std::deque<Lane*> ready_;
  std::multimap<Deadline, Lane*> paused_;
  Stats stats_;
  double loss_rate_ = 0;  // a moving average over recent attempts

  std::vector<std::thread> workers_;
  std::size_t idle_ = 0;
  std::condition_variable work_arrived_;

  std::thread timer_;
  Deadline next_expiry_ = Deadline::max();  // no call expires before this
  std::condition_variable timer_wakeup_;

  bool stopping_ = false;
  Deadline cutoff_ = Deadline::max();
};

}  // namespace stockcas::detail
