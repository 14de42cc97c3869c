#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include <stockcas/counter.hpp>

#include "core/dispatcher.hpp"
#include "core/text.hpp"

namespace stockcas::detail {

/// One for each key, and never negative. Nothing stands for a key that the source does not know,
/// and is less than any quantity.
using Figures = std::vector<std::optional<Quantity>>;

struct Question {
  std::vector<std::string> keys{};
  Deadline since{};  ///< A figure whose read began before this is too old.
  /// For a caller who asks again and again. All such are answered together, on a beat, which lasts
  /// while one of them asks again from its callback.
  bool on_the_beat = false;
};

/// Applied if the source could be read.
struct Reading : Outcome {
  explicit Reading(Outcome outcome, Figures figures = {})
      : Outcome(std::move(outcome)), figures(std::move(figures)) {}

  Figures figures;
};

/// Shields one function of the source from the crowd, and the crowd from it. Questions share recent
/// figures, the rest are read in batches on one thread, and each is answered by its deadline
/// whatever the function does. Thread-safe.
class SourceReader {
 public:
  using Keys = std::span<const std::string>;

  /// `function` is called with `turn` locked. A call that outlasts the timeout counts as an outage.
  SourceReader(std::string name, std::function<Figures(Keys)> function, std::mutex& turn,
               const CounterOptions& options)
      : name_(std::move(name)), function_(std::move(function)), turn_(turn), options_(options) {}

  /// `done` runs once: on this thread if there is nothing to wait for.
  void ask(Question question, Deadline deadline, std::function<void(Reading)> done) {
    const bool on_the_beat = question.on_the_beat;
    if (!on_the_beat) {
      std::optional<Figures> figures = recent(question.keys, question.since);
      if (figures) return done(Reading(applied(), std::move(*figures)));
      if (Clock::now() >= overdue_.load()) return done(Reading(outage(name_ + " does not answer")));
    }
    questions_.submit(on_the_beat, std::move(question), deadline, std::move(done));
  }

  /// The figures, if all of them have been read since that time.
  [[nodiscard]] std::optional<Figures> recent(Keys keys, Deadline since) const {
    Figures figures;
    const std::unique_lock lock = lock_briefly(mutex_);
    for (const std::string& key : keys) {
      const auto last = figures_.find(key);
      if (last == figures_.end() || last->second.read < since) return std::nullopt;
      figures.push_back(last->second.value);
    }
    return figures;
  }

  void stop() { questions_.stop(); }

  std::atomic<std::uint64_t> reads{0}, failed_reads{0};

 private:
  static constexpr std::size_t max_keys = 1000;
  static constexpr std::size_t max_figures = 50'000;
  static constexpr std::chrono::milliseconds beat{20};
  /// A source that has failed is left alone for this long, so that a crowd cannot hammer it.
  static constexpr std::chrono::milliseconds pause_after_failure{250};
  /// Threads that have just been answered are about to ask again. Waiting a moment for them halves
  /// the number of look-ups in a process with few threads.
  static constexpr std::chrono::microseconds linger{100};

  struct Figure {
    std::optional<Quantity> value;
    Deadline read;
  };
  using Questions = Dispatcher<bool, Question, Reading>;

  /// Reads every key whose figure is too old for one of the questions, and answers them all.
  void serve(Questions::Batches batches) {
    Questions::Calls& batch = *batches.front();
    if (batch[0].on_the_beat) {
      // A great crowd of waiters tries less often, so that it does not swamp the cache.
      batch.postpone(beat + std::ssize(batch) * std::chrono::microseconds(10));
    } else if (batch.size() < max_keys) {
      std::this_thread::sleep_for(linger);
      batch.gather();
    }
    // No figure is good for long anyway.
    if (const std::lock_guard lock(mutex_); figures_.size() > max_figures) figures_.clear();
    std::vector<std::string> stale;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      for (const std::string& key : batch[i].keys) {
        if (!recent({&key, 1}, batch[i].since)) stale.push_back(key);
      }
    }
    std::ranges::sort(stale);
    stale.erase(std::unique(stale.begin(), stale.end()), stale.end());
    for (std::size_t i = 0; i < stale.size() && Clock::now() >= next_try_; i += max_keys) {
      read(Keys(stale).subspan(i, std::min(stale.size() - i, max_keys)));
    }
    for (std::size_t i = 0; i < batch.size(); ++i) {
      std::optional<Figures> figures = recent(batch[i].keys, batch[i].since);
      batch.answer(i, figures ? Reading(applied(), std::move(*figures)) : Reading(failure_));
    }
  }

  void read(Keys keys) {
    const Deadline began = Clock::now();
    ++reads;
    overdue_ = began + options_.timeout;
    try {
      std::unique_lock turn(turn_);
      Figures figures = function_(keys);
      turn.unlock();
      if (figures.size() != keys.size()) {
        throw std::length_error("it gave " + std::to_string(figures.size()) + " answers for " +
                                std::to_string(keys.size()) + " keys");
      }
      const bool back = Clock::now() < overdue_.load() && down_.exchange(false);
      if (back) log(options_.log, LogLevel::info, name_ + " is back");
      const std::lock_guard lock(mutex_);
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (figures[i] && figures[i] < 0) figures[i] = 0;  // an oversold row has nothing to sell
        figures_[keys[i]] = {figures[i], began};
      }
    } catch (...) {
      ++failed_reads;
      failure_ = outage(current_failure(name_ + " failed").detail());
      next_try_ = Clock::now() + pause_after_failure;
    }
    overdue_ = Deadline::max();
  }

  /// The answer during an outage, whose start is logged.
  Outcome outage(const std::string& cause) {
    if (!down_.exchange(true)) log(options_.log, LogLevel::warning, cause);
    return refused(Reason::unavailable, cause);
  }

  const std::string name_;
  const std::function<Figures(Keys)> function_;
  std::mutex& turn_;
  const CounterOptions& options_;
  std::atomic<Deadline> overdue_{Deadline::max()};  // when the running call counts as hung
  std::atomic<bool> down_{false};
  Outcome failure_;  // the last one; like `next_try_`, it is the worker's own
  Deadline next_try_;
  mutable std::mutex mutex_;  // for `figures_`
  StringMap<Figure> figures_;
  // The gate limits its calls, and its own questions must not be refused because of them.
  Questions questions_{{.max_pending = SIZE_MAX, .max_batch = max_keys, .log = options_.log},
                       [this] { return std::bind_front(&SourceReader::serve, this); }};
};

}  // namespace stockcas::detail
