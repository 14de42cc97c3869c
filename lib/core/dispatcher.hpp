#pragma once

#include <cassert>
#include <condition_variable>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/backoff.hpp"
#include "core/call_batch.hpp"
#include "core/intake.hpp"

namespace stockcas::detail {

/// How long pending calls are still served once destruction has begun.
inline constexpr std::chrono::seconds shutdown_grace{1};

struct DispatcherOptions {
  std::size_t workers = 1;
  std::size_t max_pending = limits::pending_calls;
  std::size_t max_batch = limits::pending_calls;
  Backoff backoff{};
  Log log{};
  std::size_t max_keys = 1;  ///< How many keys one worker is given at once.
};

/// Calls that wait for a server, in one lane for each key. Workers serve each lane's calls as a
/// batch, and a timer keeps their deadlines. `Key` is a std::string, or any small type with `<`.
///
/// Every call is answered exactly once, with no lock held: by a worker, by the timer, or at once if
/// it is refused. That holds when there is no thread or memory to be had, too. Threads start when
/// they are first needed. Thread-safe.
template <class Key, class Request, class Result>
class Dispatcher {
 public:
  using Callback = std::function<void(Result)>;
  using Calls = Batch<Key, Request, Result>;
  using Batches = std::span<Calls* const>;

  /// Makes one attempt at each batch. It is given up to `max_keys`, so that they can share a round
  /// trip. It lives on one thread, and owns that thread's connection. If it throws, its calls are
  /// answered `unavailable` (in doubt if sealed or doubted), and it is replaced.
  using Worker = std::function<void(Batches)>;
  using MakeWorker = std::function<Worker()>;

  Dispatcher(DispatcherOptions options, MakeWorker make_worker)
      : options_(std::move(options)), make_worker_(std::move(make_worker)) {}
  ~Dispatcher() { stop(); }

  /// `key` is a Key, or compares with one and converts to it, like a std::string_view.
  template <class KeyLike = Key>
  void submit(const KeyLike& key, Request request, CallTimes times, Callback&& done,
              Recipient recipient = Recipient::library) {
    Call call(std::move(request), std::move(done), times, recipient);
    Lock lock = lock_briefly(mutex_);
    const std::size_t lanes = lanes_.size();
    if (std::optional<Outcome> refusal = accept(key, call)) {
      if (!Calls::is_chore(call)) detail::count(stats_, *refusal);
      lock.unlock();
      return deliver_inline(call.done, Result(std::move(*refusal)), options_.log, recipient);
    }
    watch(times.deadline);
    if (lanes_.size() > lanes && wide_deliveries_ == 0 && recruit()) {
      lock.unlock();
      work_arrived_.notify_one();
    }
  }

  /// Counts a call that was never queued.
  void count(const Outcome& outcome, Clock::duration latency = {}) {
    const Lock lock = lock_briefly(mutex_);
    detail::count(stats_, outcome, latency);
  }

  /// Refuses new calls, and gives the pending ones `shutdown_grace`.
  void close() {
    require_may_destroy(this);
    const std::lock_guard lock(mutex_);
    closed_ = true;
    cutoff_ = std::min(cutoff_, Clock::now() + shutdown_grace);
    watch(cutoff_);
    wake_all();
  }

  /// Closes, and joins. For the owner's thread only.
  void stop() {
    close();
    for (std::thread& thread : threads_) {
      if (thread.joinable()) thread.join();
    }
  }

  [[nodiscard]] Stats stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  friend Calls;
  using Call = typename Calls::Call;
  using Lock = std::unique_lock<std::mutex>;

  // All below runs with `mutex_` held, except where it says otherwise. First, a call's way in.

  /// Queues `call`, or leaves it as it is and returns its refusal.
  template <class KeyLike>
  std::optional<Outcome> accept(const KeyLike& key, Call& call) {
    // A chore may follow from an answer, so it is let in for as long as there is a worker for it.
    const bool chore = Calls::is_chore(call);
    if (chore ? finished() : closed_) return refused(Reason::shutting_down);
    if (!chore && stats_.pending >= options_.max_pending) return refused(Reason::overloaded);
    if (call.deadline <= call.made) return refused(Reason::timed_out);
    // A call may wait only if there is a worker to serve it and a timer to keep its deadline.
    if (auto failure = threads_.size() <= timers ? start_worker() : std::nullopt) return failure;
    if (!enqueue(key, call, call.made)) return out_of_memory();
    stats_.pending += !chore;
    return std::nullopt;
  }

  /// False, with `call` intact, if there is no memory.
  template <class KeyLike>
  bool enqueue(const KeyLike& key, Call& call, Deadline now) {
    return try_to_allocate([&] {
      auto lane = lanes_.find(key);
      if (lane == lanes_.end()) {
        lane = lanes_.try_emplace(Key(key), *this, now).first;
        lane->second.key_ = &lane->first;
      }
      lane->second.waiting_.push_back(std::move(call));
    });
  }

  /// REQUIRES: the call has not been answered, so that none is answered twice.
  void finish(Call& call, const Outcome& outcome, Deadline now) {
    assert(!call.finished);
    call.finished = true;
    if (Calls::is_chore(call)) return;
    --stats_.pending;
    detail::count(stats_, outcome, now - call.made);
  }

  [[nodiscard]] bool finished() const { return closed_ && lanes_.empty(); }
  [[nodiscard]] Deadline next_turn() const {
    return schedule_.empty() ? Deadline::max() : schedule_.begin()->first;
  }

  void wake_all() {
    work_arrived_.notify_all();
    timer_wakeup_.notify_all();
  }

  // The workers.

  std::optional<Outcome> start_worker() {
    try {
      threads_.reserve(threads_.size() + timers + 1);
      while (threads_.size() < timers) {
        threads_.push_back(start_thread([this] { keep_deadlines(); }, this));
      }
      threads_.push_back(start_thread([this] { work(); }, this));
      ++idle_;
      return std::nullopt;
    } catch (...) {
      return current_failure("cannot start a thread");
    }
  }

  /// Finds a worker for the lanes that need one. True if a sleeping one has to be notified.
  bool recruit() {
    if (schedule_.empty()) return false;
    if (idle_ > 0) return true;
    // If no thread can be started, the workers that exist will come round to the lane.
    if (!closed_ && threads_.size() - timers < options_.workers) start_worker();
    return false;
  }

  void work() {
    Worker worker;
    std::vector<Calls*> batches;
    Lock lock(mutex_);
    while (!finished()) {
      if (Clock::now() < next_turn()) {
        schedule_.empty() ? work_arrived_.wait(lock)
                          : void(work_arrived_.wait_until(lock, next_turn()));
        continue;
      }
      --idle_;
      try {
        begin(batches);
        if (recruit()) work_arrived_.notify_one();
        lock.unlock();
        if (!worker) worker = make_worker_();
        worker(batches);
      } catch (...) {
        if (lock) lock.unlock();
        worker = nullptr;
        abort(batches, current_failure("a worker failed"));
        std::this_thread::sleep_for(std::chrono::milliseconds(5));  // memory may be short
      }
      std::erase(batches, nullptr);  // those that ended early
      lock.lock();
      conclude(batches, lock);
      batches.clear();
      ++idle_;
    }
    wake_all();
  }

  /// Starts an attempt at each lane whose turn has come, up to `max_keys`.
  void begin(std::vector<Calls*>& batches) {
    batches.reserve(options_.max_keys);
    for (const Deadline now = Clock::now(); next_turn() <= now;) {
      Calls& lane = *schedule_.begin()->second;
      const bool alone = lane.attempt_.alone;
      if (alone && !batches.empty()) return;
      lane.held_ = schedule_.extract(lane.turn_);
      lane.attempt_ = {.slot = &batches.emplace_back(&lane)};
      lane.take_waiting_calls();
      if (alone || batches.size() == options_.max_keys) return;
    }
  }

  /// Answers `failure`, which is in doubt for any call that may have been written. Needs no lock.
  void abort(Batches batches, const Outcome& failure) {
    log(options_.log, LogLevel::warning, failure.detail());
    for (Calls* batch : batches) {
      for (std::size_t i = 0; batch != nullptr && i < batch->size(); ++i) {
        const bool doubt = batch->sealed() || batch->doubted(i);
        batch->answer(
            i, restate(doubt ? Effect::in_doubt : Effect::not_applied, failure.reason(), &failure));
      }
    }
  }

  /// Takes the lock.
  void end_early(Calls& batch) {
    Calls* const only = std::exchange(*batch.attempt_.slot, nullptr);
    Lock lock(mutex_);
    conclude({&only, 1}, lock);
    if (recruit()) work_arrived_.notify_one();
  }

  void count_try(const Calls& batch, bool lost_race) {
    ++stats_.attempts;
    stats_.conflicts += lost_race;
    stats_.batched += batch.size();
    stats_.largest_batch = std::max<std::uint64_t>(stats_.largest_batch, batch.size());
    loss_rate_ += (static_cast<double>(lost_race) - loss_rate_) / 8;
    // At exit, a whole fleet may be racing to finish its chores. Every race that we lose is one
    // that somebody has won, so the grace is counted from the last race.
    if (lost_race && std::ranges::any_of(batch.calls_, Calls::is_chore)) {
      cutoff_ = std::max(cutoff_, Clock::now() + shutdown_grace);
    }
  }

  /// Ends the attempts, and delivers their answers.
  void conclude(Batches batches, Lock& lock) {
    const std::size_t lanes = lanes_.size();
    const Deadline served = Clock::now();
    for (Calls* batch : batches) settle(*batch, served);
    if (lanes_.size() > lanes && recruit()) work_arrived_.notify_one();
    const bool wide = batches.size() >= 4;
    wide_deliveries_ += wide;
    // The lanes stay with this worker meanwhile, so callers that come straight back form one
    // large batch instead of many small ones.
    lock.unlock();
    if (deliver_answers(batches) > 4) yield_if_cheap();
    lock.lock();
    wide_deliveries_ -= wide;

    const Deadline delivered = Clock::now();
    for (Calls* lane : batches) {
      std::erase_if(lane->calls_, Calls::is_finished);
      const Clock::duration pause = lane->attempt_.pause.value_or(Clock::duration());
      lane->held_.key() = lane->attempt_.resumes ? Deadline() : delivered + pause;
      lane->turn_ = schedule_.insert(std::move(lane->held_));
      remove_if_empty(*lane);
    }
  }

  /// Acts on the worker's notes. From here on, the timer leaves the answered calls alone.
  void settle(Calls& batch, Deadline now) {
    const bool backs_off = batch.attempt_.failure && !batch.attempt_.pause;
    batch.end_try();
    if (backs_off) batch.postpone(pause(options_.backoff, loss_rate_));
    for (Call& call : batch.calls_) {
      std::optional<Result>& answer = batch.answer_to(call);
      if (call.finished) {
        answer.reset();  // the timer came first
      } else if (answer) {
        finish(call, *answer, now);
      } else if (const auto key = std::move(call.moves_to)) {
        call.finished = enqueue(*key, call, now);
      }
    }
  }

  /// Blocked callers come first, and users' callbacks last. Returns how many answers there were.
  /// Runs with no lock.
  [[nodiscard]] std::size_t deliver_answers(Batches batches) const {
    std::size_t delivered = 0;
    const auto deliver_to = [&](bool users) {
      for (Calls* batch : batches) {
        for (Call& call : batch->calls_) {
          std::optional<Result>& answer = batch->answer_to(call);
          if ((call.recipient == Recipient::user) != users || !answer) continue;
          // Both are taken out of the lane, so that their destructors run with no lock held.
          [[maybe_unused]] const Request request = std::move(call.request);
          deliver(std::exchange(call.done, nullptr), std::move(*answer), options_.log,
                  call.recipient);
          answer.reset();
          ++delivered;
        }
      }
    };
    for (const auto& held : holding_callbacks([&] { deliver_to(false); })) held();
    deliver_to(true);
    return delivered;
  }

  /// REQUIRES: no worker has the lane.
  void remove_if_empty(Calls& lane) {
    if (!lane.calls_.empty() || !lane.waiting_.empty()) return;
    schedule_.erase(lane.turn_);
    lanes_.erase(lanes_.find(lane.key()));
  }

  // The timers. They do no I/O, so they keep deadlines while workers are stuck in a driver. There
  // are two, so that one goes on while the other runs users' callbacks.

  static constexpr std::size_t timers = 2;

  struct Late {
    Callback done;
    Outcome outcome;
    Recipient recipient = Recipient::library;
  };

  void watch(Deadline deadline) {
    if (deadline >= next_expiry_) return;
    next_expiry_ = deadline;
    timer_wakeup_.notify_all();
  }

  void keep_deadlines() {
    std::vector<Late> late;
    try_to_allocate([&] { late.reserve(64); });  // lets it go on when there is no memory
    Lock lock(mutex_);
    while (!finished()) {
      if (Clock::now() < next_expiry_) {
        timer_wakeup_.wait_until(lock, Deadline(next_expiry_));
        continue;
      }
      // A sweep visits every call, so a stream of expiries is taken a few milliseconds at a time.
      const Deadline next = expire(Clock::now(), late);
      next_expiry_ = std::max(next, Clock::now() + std::chrono::milliseconds(2));
      lock.unlock();
      Callbacks held = holding_callbacks([&] {
        for (auto& [done, outcome, recipient] : late) {
          deliver(done, Result(std::move(outcome)), options_.log, recipient);
        }
        late.clear();
      });
      lock.lock();
      late_callbacks_.splice(late_callbacks_.end(), held);
      if (std::exchange(runs_callbacks_, true)) continue;  // the other timer is at it
      for (; !late_callbacks_.empty(); lock.lock()) {
        held.swap(late_callbacks_);
        lock.unlock();
        run_all(held);
      }
      runs_callbacks_ = false;
    }
    wake_all();
  }

  /// Moves to `late` the calls whose deadline has passed, and from `cutoff_` on, all of them.
  /// Returns when to look again. If `late` cannot grow, the rest are left for then.
  Deadline expire(Deadline now, std::vector<Late>& late) {
    Deadline next = now < cutoff_ ? cutoff_ : Deadline::max();
    const auto check = [&](Call& call, const Calls& lane) {
      const Deadline due = std::min(call.deadline, cutoff_);
      if (call.finished) return;
      if (now < due || !try_to_allocate([&] { late.emplace_back(); })) {
        next = std::min(next, due);
        return;
      }
      late.back() = {std::exchange(call.done, {}), lane.late_outcome(call, now), call.recipient};
      finish(call, late.back().outcome, now);
    };
    for (auto entry = lanes_.begin(); entry != lanes_.end();) {
      Calls& lane = (entry++)->second;
      for (Call& call : lane.calls_) check(call, lane);
      for (Call& call : lane.waiting_) check(call, lane);
      std::erase_if(lane.waiting_, Calls::is_finished);
      if (lane.held_) continue;  // a worker refers to its calls by position
      std::erase_if(lane.calls_, Calls::is_finished);
      remove_if_empty(lane);
    }
    return next;
  }

  const DispatcherOptions options_;
  const MakeWorker make_worker_;

  mutable std::mutex mutex_;
  bool closed_ = false;
  Stats stats_;
  std::map<Key, Calls, std::less<>> lanes_;
  typename Calls::Schedule schedule_;  // the lanes that have no attempt, by when they want one
  double loss_rate_ = 0;               // a moving average over recent attempts

  std::vector<std::thread> threads_;  // the timers, and then the workers
  std::size_t idle_ = 0;
  // While a worker delivers the answers for many keys, new keys wait for it, because waking others
  // would split its next round trip into many. They do not wait while it is on the network.
  std::size_t wide_deliveries_ = 0;
  std::condition_variable work_arrived_;

  Deadline next_expiry_ = Deadline::max();  // no call expires before this
  Deadline cutoff_ = Deadline::max();       // after `close`, when every call expires
  std::condition_variable timer_wakeup_;
  Callbacks late_callbacks_;
  bool runs_callbacks_ = false;
};

}  // namespace stockcas::detail
