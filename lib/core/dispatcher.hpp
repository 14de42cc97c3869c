#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/call_batch.hpp"
#include "core/threads.hpp"

namespace stockcas::detail {

/// How long pending calls are still served once destruction has begun.
inline constexpr std::chrono::seconds shutdown_grace{1};

/// The threads around a CallQueue: workers that serve each key's calls as a batch, and a timer that
/// keeps their deadlines. `Key` is a std::string, or any small type with `<`.
///
/// Every call is answered exactly once, with no lock held: by a worker, by the timer, or at once if
/// it is refused. That holds when there is no thread or memory to be had, too. Threads start when
/// they are first needed. Thread-safe.
template <class Key, class Request, class Result>
class Dispatcher {
 public:
  using Callback = std::function<void(Result)>;
  using Calls = Batch<Key, Request, Result>;

  /// Lives on one thread, and owns that thread's connection. If it throws, its calls are answered
  /// `unavailable` (in doubt if sealed or doubted), and it is replaced.
  class Worker {
   public:
    virtual ~Worker() = default;
    /// Makes one attempt for one key.
    virtual void serve(Calls& batch) = 0;
    /// Makes one attempt for each of up to `max_keys` keys. Override it to share a round trip.
    virtual void serve_many(std::span<Calls> batches) {
      for (Calls& batch : batches) serve(batch);
    }
  };
  using MakeWorker = std::function<std::unique_ptr<Worker>()>;

  /// Whether a key is to have a worker to itself, whatever `max_keys` allows. It is asked under the
  /// dispatcher's lock, while no other worker has the key.
  using GoesAlone = std::function<bool(const Key&, Deadline now)>;

  Dispatcher(DispatcherOptions options, MakeWorker make_worker, GoesAlone goes_alone = {})
      : options_(std::move(options)),
        make_worker_(std::move(make_worker)),
        goes_alone_(std::move(goes_alone)) {
    late_.reserve(64);  // lets the timer go on when there is no memory
  }
  ~Dispatcher() { stop(); }
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  /// `key` is a Key, or compares with one and converts to it, like a std::string_view.
  template <class KeyLike = Key>
  void submit(const KeyLike& key, Request request, CallTimes times, Callback&& done,
              Recipient recipient = Recipient::library) {
    push(key, {.request = std::move(request),
               .done = std::move(done),
               .submitted = times.made,
               .deadline = times.deadline,
               .recipient = recipient});
  }

  /// Submits work of the library's own, which `max_pending` does not limit nor `stats` count.
  void submit_chore(const Key& key, Request request, Deadline deadline, Callback done) {
    push(key, {.request = std::move(request),
               .done = std::move(done),
               .submitted = Clock::now(),
               .deadline = deadline,
               .chore = true});
  }

  /// Answers a call that was never queued, on this thread.
  void refuse(const Outcome& outcome, Callback done, Recipient recipient = Recipient::library) {
    {
      const std::lock_guard lock(mutex_);
      queue_.intake().answered_at_once(outcome);
    }
    answer_inline(Result(restate(outcome.effect(), outcome.reason(), &outcome)), std::move(done),
                  recipient);
  }

  /// The same, for a call that is not to be counted.
  void answer_inline(Result result, Callback done, Recipient recipient = Recipient::library) {
    run_inline([log = log_, result = std::move(result), done = std::move(done),
                recipient]() mutable { answer(done, std::move(result), recipient, *log); });
  }

  /// Refuses new calls, and gives the pending ones `shutdown_grace`.
  void close() {
    require_may_destroy(this);
    const std::lock_guard lock(mutex_);
    queue_.intake().close();
    cutoff_ = std::min(cutoff_, Clock::now() + shutdown_grace);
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
    if (courier_.joinable()) courier_.join();
  }

  [[nodiscard]] Stats stats() const {
    const std::lock_guard lock(mutex_);
    return queue_.stats();
  }

 private:
  friend Calls;
  using Queue = CallQueue<Key, Request, Result>;
  using Lock = std::unique_lock<std::mutex>;

  template <class KeyLike>
  void push(const KeyLike& key, typename Queue::Call&& call) {
    std::unique_lock lock = lock_briefly(mutex_);
    const std::size_t lanes = queue_.lanes();
    const Deadline deadline = call.deadline;
    std::optional<Outcome> refusal = start_first_threads();
    if (!refusal) refusal = queue_.push(key, call);
    if (refusal) {
      lock.unlock();
      return answer_inline(Result(std::move(*refusal)), std::move(call.done), call.recipient);
    }
    watch(deadline);
    if (queue_.lanes() > lanes && wide_deliveries_ == 0 && recruit()) {
      lock.unlock();
      work_arrived_.notify_one();
    }
  }

  static void answer(const Callback& done, Result result, Recipient recipient, const Log& sink) {
    if (recipient == Recipient::user) return deliver(done, std::move(result), sink);
    call_guarded(done, std::move(result), sink);
  }

  /// Visits the attempts that their worker has not ended early.
  template <class Visit>
  static void each_attempt(std::span<Calls> batches, Visit visit) {
    for (Calls& batch : batches) {
      if (batch.attempt_.lane != nullptr) visit(batch.attempt_);
    }
  }

  void serve(std::unique_ptr<Worker>& worker, std::span<Calls> batches) {
    try {
      if (!worker) worker = make_worker_();
      worker->serve_many(batches);
    } catch (...) {
      const Outcome failure = current_failure("a worker failed");
      worker.reset();
      log(*log_, LogLevel::warning, failure.detail());
      each_attempt(batches, [&](auto& attempt) { Queue::abort(attempt, failure); });
    }
  }

  /// Blocked callers come first, and users' callbacks last. Returns how many answers there were.
  std::size_t deliver_answers(std::span<Calls> batches) const {
    const Log& sink = *log_;  // read once: it shares a cache line with the crowded mutex
    std::size_t delivered = 0;
    const auto deliver_to = [&](Recipient recipient) {
      each_attempt(batches, [&](auto& attempt) {
        if (recipient == Recipient::library && !attempt.answers_library) return;
        auto call = attempt.lane->batch.begin();
        for (auto& [answer, destination] : attempt.decisions) {
          auto& answered = *call++;
          if (!answer || answered.recipient != recipient) continue;
          // Both are taken out of the queue, so that their destructors run with no lock held.
          [[maybe_unused]] const Request request = std::move(answered.request);
          const Callback done = std::move(answered.done);
          call_guarded(done, std::move(*answer), sink);
          ++delivered;
        }
        if (recipient == Recipient::user) attempt.decisions.clear();
      });
    };
    for (const auto& held : holding_callbacks([&] { deliver_to(Recipient::library); })) held();
    deliver_to(Recipient::user);
    return delivered;
  }

  void end_early(Calls& batch) {
    Lock lock(mutex_);
    conclude({&batch, 1}, lock);
    if (queue_.next_turn() && recruit()) work_arrived_.notify_one();
  }

  /// The courier thread. It runs the users' callbacks of late calls, so that none stops the timer.
  void run_late_callbacks() {
    Lock lock(mutex_);
    while (!late_callbacks_.empty()) {
      Callbacks callbacks = std::exchange(late_callbacks_, {});
      lock.unlock();
      for (; !callbacks.empty(); callbacks.pop_front()) callbacks.front()();
      lock.lock();
    }
    courier_is_out_ = false;
  }

  // Everything below runs with `mutex_` held, except where it unlocks.

  void watch(Deadline deadline) {
    if (deadline >= next_expiry_) return;
    next_expiry_ = deadline;
    timer_wakeup_.notify_one();
  }

  /// A call may wait only if there is a worker to serve it and a timer to keep its deadline.
  std::optional<Outcome> start_first_threads() {
    if (!workers_.empty() || queue_.intake().closed()) return std::nullopt;
    std::optional<Outcome> failure = start_worker();
    if (failure) queue_.intake().answered_at_once(*failure);
    return failure;
  }

  std::optional<Outcome> start_worker() {
    try {
      if (!timer_.joinable()) timer_ = start_thread(this, [this] { keep_deadlines(); });
      workers_.reserve(workers_.size() + 1);
      workers_.push_back(start_thread(this, [this] { work(); }));
      ++idle_;
      return std::nullopt;
    } catch (...) {
      return current_failure("cannot start a thread");
    }
  }

  /// Finds a worker for a lane that needs one. True if a sleeping one has to be notified.
  bool recruit() {
    if (idle_ > 0) return true;
    // If no thread can be started, the workers that exist will come round to the lane.
    if (!queue_.intake().closed() && workers_.size() < options_.workers) start_worker();
    return false;
  }

  /// Sleeps until some lanes are due, and begins an attempt at each. Empty once all work is done.
  std::span<Calls> next_batches(std::vector<Calls>& batches, Lock& lock) {
    while (!finished()) {
      const Deadline now = Clock::now();
      std::size_t count = 0;
      const bool had_memory = try_to_allocate([&] {
        for (; count < options_.max_keys; ++count) {
          const Key* key = queue_.next_key(now);
          if (key == nullptr) break;
          if (count > 0 && goes_alone_ &&
              (goes_alone_(*key, now) || (count == 1 && goes_alone_(batches[0].key(), now))))
            break;
          if (count == batches.size()) batches.emplace_back(*this);
          queue_.begin(batches[count].attempt_, now);
        }
      });
      if (count > 0) return {batches.data(), count};
      if (const auto turn = queue_.next_turn()) {
        work_arrived_.wait_until(lock, had_memory ? *turn : now + std::chrono::milliseconds(5));
      } else {
        work_arrived_.wait(lock);
      }
    }
    work_arrived_.notify_all();
    return {};
  }

  void work() {
    std::unique_ptr<Worker> worker;
    std::vector<Calls> storage;
    Lock lock(mutex_);
    for (std::span<Calls> batches; !(batches = next_batches(storage, lock)).empty(); ++idle_) {
      --idle_;
      if (queue_.next_turn() && recruit()) work_arrived_.notify_one();
      lock.unlock();
      serve(worker, batches);
      lock.lock();
      conclude(batches, lock);
    }
  }

  /// Ends the attempts, and delivers their answers.
  void conclude(std::span<Calls> batches, Lock& lock) {
    const std::size_t lanes = queue_.lanes();
    const Deadline served = Clock::now();
    each_attempt(batches, [&](auto& attempt) { queue_.settle(attempt, served); });
    if (queue_.lanes() > lanes && recruit()) work_arrived_.notify_one();
    const bool wide = batches.size() >= 4;
    wide_deliveries_ += wide;
    // The lanes stay with this worker meanwhile, so callers that come straight back form one
    // large batch instead of many small ones.
    lock.unlock();
    if (deliver_answers(batches) > 4) yield_if_cheap();
    lock.lock();

    wide_deliveries_ -= wide;
    const Deadline delivered = Clock::now();
    each_attempt(batches, [&](auto& attempt) { queue_.release(attempt, delivered); });
  }

  /// The timer thread. It does no I/O, so it keeps deadlines while workers are stuck in a driver.
  void keep_deadlines() {
    Lock lock(mutex_);
    while (!finished()) {
      if (Clock::now() < next_expiry_) {
        timer_wakeup_.wait_until(lock, Deadline(next_expiry_));
        continue;
      }
      const Deadline next = queue_.expire(Clock::now(), cutoff_, late_);
      // A sweep visits every call, so a stream of expiries is taken a few milliseconds at a time.
      next_expiry_ = std::max(next, Clock::now() + std::chrono::milliseconds(2));
      lock.unlock();
      Callbacks held = holding_callbacks([&] {
        for (auto& late : late_)
          answer(late.done, Result(std::move(late.outcome)), late.recipient, *log_);
        late_.clear();
      });
      lock.lock();
      late_callbacks_.splice(late_callbacks_.end(), held);
      if (!late_callbacks_.empty() && !std::exchange(courier_is_out_, true)) send_courier(lock);
    }
    work_arrived_.notify_all();
  }

  void send_courier(Lock& lock) {
    lock.unlock();
    try {
      if (courier_.joinable()) courier_.join();
      courier_ = start_thread(this, [this] { run_late_callbacks(); });
    } catch (...) {
      run_late_callbacks();  // There is no thread to be had, and every call must be answered.
    }
    lock.lock();
  }

  [[nodiscard]] bool finished() { return queue_.intake().closed() && queue_.lanes() == 0; }

  const DispatcherOptions options_;
  const MakeWorker make_worker_;
  const GoesAlone goes_alone_;
  // Shared, because a refusal inside a callback is delivered later, perhaps after destruction.
  const std::shared_ptr<const Log> log_ = std::make_shared<Log>(options_.log);

  mutable std::mutex mutex_;
  Queue queue_{options_};

  std::vector<std::thread> workers_;
  std::size_t idle_ = 0;
  // While a worker delivers the answers for many keys, new keys wait for it, because waking others
  // would split its next round trip into many. They do not wait while it is on the network.
  std::size_t wide_deliveries_ = 0;
  std::condition_variable work_arrived_;

  std::thread timer_;
  std::vector<typename Queue::Late> late_;  // the timer's own
  Deadline next_expiry_ = Deadline::max();  // no call expires before this
  Deadline cutoff_ = Deadline::max();       // after `close`, when every call expires
  std::condition_variable timer_wakeup_;

  std::thread courier_;  // the timer starts it, and it ends when it has nothing left
  Callbacks late_callbacks_;
  bool courier_is_out_ = false;
};

}  // namespace stockcas::detail
