#include "gate/source_reader.hpp"

#include <algorithm>
#include <limits>
#include <thread>

namespace stockcas::detail {

constexpr std::size_t max_source_keys = 1000;
constexpr std::size_t max_figures = 50'000;
/// A source that has failed is left alone for this long, so that a crowd cannot hammer it.
constexpr std::chrono::milliseconds pause_after_failure{250};
/// Threads that have just been answered are about to ask again. Waiting a moment for them halves
/// the number of look-ups in a process with few threads.
constexpr std::chrono::microseconds linger{100};

struct SourceReader::Worker final : Questions::Worker {
  explicit Worker(SourceReader& reader) : reader(reader) {}
  void serve(Questions::Calls& batch) override { reader.serve(batch); }
  SourceReader& reader;
};

SourceReader::SourceReader(Source source, Clock::duration timeout, Log log)
    : source_(std::move(source)),
      timeout_(timeout),
      log_(std::move(log)),
      // The gate limits its calls, and its own questions must not be refused because of them.
      questions_({.max_pending = std::numeric_limits<std::size_t>::max(),
                  .max_batch = max_source_keys,
                  .log = log_},
                 [this] { return std::make_unique<Worker>(*this); }) {}

void SourceReader::ask(Question question, Deadline deadline, std::function<void(Reading)> done) {
  if (auto stock = recent_figures(question); stock && !needs_order(question, *stock)) {
    return questions_.answer_inline(Reading(applied(), std::move(*stock)), std::move(done));
  }
  if (const auto outage = hung()) return questions_.refuse(*outage, std::move(done));
  questions_.submit(0, std::move(question), deadline, std::move(done));
}

bool SourceReader::rules_out(const Line& line, Deadline since) const {
  const std::unique_lock lock = lock_briefly(mutex_);
  const Figure* recent = figure(line.sku, since);
  return recent != nullptr && !covers(recent->stock, line);
}

void SourceReader::serve(Questions::Calls& batch) {
  if (!batch[0].order_id.empty() && batch.size() < max_source_keys) {
    std::this_thread::sleep_for(linger);
    batch.gather();
  }
  // The stock comes first. An order that took the last unit has committed by the time the stock
  // shows it, so the look-up that follows cannot miss it.
  const Outcome stock_read = read_stock(batch);

  std::vector<std::string> order_ids;
  std::vector<std::pair<std::size_t, Reading>> refusals;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    std::optional<Figures> stock = recent_figures(batch[i]);
    if (!stock) {
      batch.answer(i, stock_read);
    } else if (!needs_order(batch[i], *stock)) {
      batch.answer(i, applied(), std::move(*stock));
    } else {
      order_ids.push_back(batch[i].order_id);
      refusals.emplace_back(i, Reading(applied(), std::move(*stock)));
    }
  }

  std::vector<bool> exists;
  const Outcome orders_read = call(source_.orders, orders_, order_ids, exists);
  for (std::size_t n = 0; n < refusals.size(); ++n) {
    auto& [i, reading] = refusals[n];
    reading.order_exists = orders_read.applied() && exists[n];
    batch.answer(i, orders_read.applied() ? std::move(reading) : Reading(orders_read));
  }
}

/// Reads every SKU whose figure is too old for one of the questions.
Outcome SourceReader::read_stock(Questions::Calls& batch) {
  std::vector<std::string> skus;
  {
    const std::lock_guard lock(mutex_);
    if (figures_.size() > max_figures) figures_.clear();  // none is good for long anyway
    for (std::size_t i = 0; i < batch.size(); ++i) {
      for (const Line& line : batch[i].lines) {
        if (figure(line.sku, batch[i].since) == nullptr) skus.push_back(line.sku);
      }
    }
  }
  std::ranges::sort(skus);
  skus.erase(std::unique(skus.begin(), skus.end()), skus.end());

  const Deadline began = Clock::now();
  Figures stock;
  Outcome outcome = call(source_.stock, stock_, skus, stock);
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < stock.size(); ++i) {
    if (stock[i] && stock[i] < 0) stock[i] = 0;  // an oversold row has nothing to sell
    figures_[skus[i]] = {stock[i], began};
  }
  return outcome;
}

/// Appends the function's answers for `keys`, up to its first failure.
template <class Function, class Answers>
Outcome SourceReader::call(const Function& function, Health& health,
                           std::span<const std::string> keys, Answers& answers) {
  const std::string name = "the source of " + std::string(health.name);
  while (!keys.empty()) {
    const auto page = keys.first(std::min(keys.size(), max_source_keys));
    keys = keys.subspan(page.size());
    const Deadline began = Clock::now();
    std::unique_lock lock(mutex_);
    if (health.outage && began < health.next_try) return *health.outage;
    ++health.calls;
    health.running_since = began;
    lock.unlock();

    std::optional<Outcome> failure;
    try {
      const Answers more = function(page);
      if (more.size() != page.size()) {
        throw std::length_error("it gave " + std::to_string(more.size()) + " answers for " +
                                std::to_string(page.size()) + " keys");
      }
      answers.insert(answers.end(), more.begin(), more.end());
    } catch (...) {
      failure = current_failure(name + " failed");
    }

    lock.lock();
    health.running_since = Deadline::max();
    health.failures += failure.has_value();
    const bool recovered = !failure && health.outage && Clock::now() - began < timeout_;
    if (recovered) health.outage.reset();
    health.next_try = failure ? Clock::now() + pause_after_failure : Deadline();
    lock.unlock();
    if (failure) return fail(health, *failure);
    if (recovered) log(log_, LogLevel::info, name + " is back");
  }
  return applied();
}

Outcome SourceReader::fail(Health& health, const Outcome& failure) {
  std::unique_lock lock(mutex_);
  const bool is_news = !std::exchange(health.outage, failure);
  lock.unlock();
  if (is_news) log(log_, LogLevel::warning, failure.detail());
  return failure;
}

std::optional<Outcome> SourceReader::hung() {
  std::unique_lock lock(mutex_);
  Health& running = stock_.running_since < orders_.running_since ? stock_ : orders_;
  if (running.running_since > Clock::now() - timeout_) return std::nullopt;
  lock.unlock();
  return fail(running, refused(Reason::unavailable,
                               "the source of " + std::string(running.name) + " does not answer"));
}

const SourceReader::Figure* SourceReader::figure(const std::string& sku, Deadline since) const {
  const auto found = figures_.find(sku);
  return found != figures_.end() && found->second.read >= since ? &found->second : nullptr;
}

std::optional<Figures> SourceReader::recent_figures(const Question& question) const {
  Figures stock;
  const std::lock_guard lock(mutex_);
  for (const Line& line : question.lines) {
    const Figure* recent = figure(line.sku, question.since);
    if (recent == nullptr) return std::nullopt;
    stock.push_back(recent->stock);
  }
  return stock;
}

bool SourceReader::needs_order(const Question& question, const Figures& stock) const {
  return source_.orders && !question.order_id.empty() &&
         !std::ranges::equal(stock, question.lines, covers);
}

void SourceReader::add_stats(GateStats& stats) const {
  const std::lock_guard lock(mutex_);
  stats.stock_reads = stock_.calls;
  stats.order_reads = orders_.calls;
  stats.failed_reads = stock_.failures + orders_.failures;
}

}  // namespace stockcas::detail
