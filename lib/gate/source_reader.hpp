#pragma once

#include <atomic>
#include <mutex>

#include <stockcas/gate.hpp>

#include "core/dispatcher.hpp"
#include "core/text.hpp"

namespace stockcas::detail {

/// The stock of some SKUs, never negative. Nothing stands for a SKU that the source does not know.
using Figures = std::vector<std::optional<Quantity>>;

inline bool covers(std::optional<Quantity> figure, const Line& line) {
  return figure && *figure >= line.quantity;
}

struct Question {
  std::vector<Line> lines;
  Deadline since;          ///< A read of the stock that began earlier than this is too old.
  std::string order_id{};  ///< Looked up after the stock, if that does not cover every line.
};

/// Applied if the source could be read.
struct Reading : Outcome {
  explicit Reading(Outcome outcome, Figures stock = {})
      : Outcome(std::move(outcome)), stock(std::move(stock)) {}

  Figures stock;  ///< One for each line.
  bool order_exists = false;
};

/// Shields the source from the crowd, and the crowd from the source. Questions share recent
/// figures, the rest are read in batches on one thread, and each is answered by its deadline
/// whatever the source does. Thread-safe.
class SourceReader {
 public:
  /// A call of the source that takes longer than `timeout` counts as an outage.
  SourceReader(Source source, Clock::duration timeout, Log log);

  /// `done` runs once: on this thread if nothing has to be read.
  void ask(Question question, Deadline deadline, std::function<void(Reading)> done);
  /// Whether a read since that time has already shown that the line cannot be had.
  [[nodiscard]] bool rules_out(const Line& line, Deadline since) const;

  void stop() { questions_.stop(); }
  void add_stats(GateStats& stats) const;

 private:
  using Questions = Dispatcher<int, Question, Reading>;
  struct Worker;

  struct Figure {
    std::optional<Quantity> stock;
    Deadline read;
  };

  /// How one of the source's two functions is doing.
  struct Health {
    std::string_view name;
    std::uint64_t calls = 0;
    std::uint64_t failures = 0;
    Deadline running_since = Deadline::max();
    std::optional<Outcome> outage{};
    Deadline next_try{};  // during an outage
  };

  void serve(Questions::Calls& batch);
  Outcome read_stock(Questions::Calls& batch);
  template <class Function, class Answers>
  Outcome call(const Function& function, Health& health, std::span<const std::string> keys,
               Answers& answers);
  /// Starts or prolongs an outage, and logs its start.
  Outcome fail(Health& health, const Outcome& failure);
  /// The outage, if a call of the source has been running for too long.
  std::optional<Outcome> hung();

  /// REQUIRES: `mutex_` is held. Null if there is none so recent.
  [[nodiscard]] const Figure* figure(const std::string& sku, Deadline since) const;
  [[nodiscard]] std::optional<Figures> recent_figures(const Question& question) const;
  [[nodiscard]] bool needs_order(const Question& question, const Figures& stock) const;

  const Source source_;
  const Clock::duration timeout_;
  const Log log_;

  mutable std::mutex mutex_;
  StringMap<Figure> figures_;
  Health stock_{"stock"};
  Health orders_{"orders"};

  Questions questions_;
};

}  // namespace stockcas::detail
