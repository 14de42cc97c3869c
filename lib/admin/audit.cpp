#include <stockcas/audit.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <future>
#include <iterator>
#include <thread>

#include "core/require.hpp"
#include "core/threads.hpp"
#include "counter/cache.hpp"
#include "counter/receipts.hpp"
#include "gate/healer.hpp"
#include "ledger/survey.hpp"

namespace stockcas {
namespace {

using namespace detail;
using enum AuditStatus;

Survey::Page with_cells(Counter& counter, Survey::Page page) {
  std::vector<StockResult> cells = counter.peek_many(skus_of(page));
  for (std::size_t i = 0; i < page.size(); ++i) {
    if (cells[i].reason() == Reason::misconfigured) {
      throw ConfigError(in_quotes(page[i].sku) + ": " + cells[i].detail());
    }
    page[i].cache = std::move(cells[i]);
  }
  return page;
}

/// Visits each page that `scan` yields, with its cells. Those are read while the page before is
/// visited and the next is read from SQL, which halves the time for a large catalogue.
void read_cells(Counter& counter, auto scan, auto visit) {
  require_may_block();
  std::future<Survey::Page> reading;
  scan([&](const Survey::Page& page) {
    // A copy, since GCC's `async` uses its arguments a second time if it cannot start a thread.
    auto next = std::async(with_cells, std::ref(counter), page);
    if (auto before = std::exchange(reading, std::move(next)); before.valid()) visit(before.get());
  });
  if (reading.valid()) visit(reading.get());
}

/// What the cell should hold. A row that is oversold has nothing to sell.
std::optional<Quantity> target(const StockLevel& level) {
  return level.sql ? std::optional(std::max<Quantity>(*level.sql, 0)) : std::nullopt;
}

/// Whether orders still have units of a SKU, or have given some back, that has no stock in SQL.
bool is_orphaned(const StockLevel& level) {
  return !level.sql && level.ledger && (level.ledger->held > 0 || level.ledger->stranded > 0);
}

/// The status of the cell, by one sample.
AuditStatus compare(const StockLevel& level) {
  const auto cached = level.cache.available();
  if (cached) return cached == target(level) ? ok : cached < target(level) ? low : high;
  if (level.cache.reason() == Reason::not_seeded) return level.sql ? missing : ok;
  return level.cache.reason() == Reason::corrupt ? corrupt : unavailable;
}

bool differs(const AuditItem& item) { return item.status == low || item.status == high; }

Quantity gap(const StockLevel& level) {
  return std::abs(level.cache.available().value_or(0) - target(level).value_or(0));
}

/// A SKU under audit, with what has been seen of a difference between SQL and its cell.
struct Case : AuditItem {
  Window window{};
  std::optional<std::uint64_t> generation{};  // of the cell, in the window's first sample

  void resample(const StockLevel& row, const TakeResult& cell) {
    const StockLevel sample{.sql = row.sql, .cache = cell};
    status = compare(sample);
    if (differs(*this)) {
      if (!generation) generation = Receipts::generation(cell);
      // A cell that has been replaced or corrected since counts as having met SQL.
      const Quantity units = cell.available().value_or(0);
      window.see(generation == Receipts::generation(cell) ? row.sql.value_or(0) : units, units);
      if (!row.sql == !sql && gap(sample) >= gap(*this)) return;
    }
    sql = row.sql;
    cache = sample.cache;
  }

  /// REQUIRES: every sample has differed.
  void judge() {
    drift = detail::drift(window);
    // A crowd may hold more units than it buys in one window. So the cell is not called low while
    // its buyers, at their present pace, would get through that many within ten.
    if (drift > 0 && drift / 10 < std::max(window.sql.width(), window.cell.width())) drift = 0;
    status = drift > 0 ? low : drift < 0 || !sql ? high : moving;
  }
};

class Auditor {
 public:
  Auditor(const TableOptions& sql, Counter& counter, const AuditOptions& options)
      : counter_(counter), options_(options), survey_(sql) {}

  AuditReport run() && {
    read_cells(counter_, std::bind_front(&Auditor::scan, this),
               std::bind_front(&Auditor::add, this));
    flush();
    return std::move(report_);
  }

 private:
  /// Items are buffered from the first difference on, so that all differences share one settle time
  /// and the report stays in order. This bounds the buffer.
  static constexpr std::size_t max_waiting = 100'000;

  void scan(const Survey::Visit& visit) {
    const bool all = options_.skus.empty();
    const auto add_rows = [&](Survey::Page page) {
      survey_.read_ledger(page, CheckOrders::yes);
      if (all) std::erase_if(page, is_orphaned);  // they come last, with those that have no row
      visit(std::move(page));
    };
    const auto add_orphans = [&](Survey::Page page) {
      survey_.read_ledger(page, CheckOrders::no);
      std::erase_if(page, std::not_fn(is_orphaned));
      visit(std::move(page));
    };
    survey_.scan(options_.skus, add_rows, [this](const auto&) { ++report_.skipped; });
    if (all) survey_.scan_rowless(add_orphans);
  }

  void add(Survey::Page page) {
    for (StockLevel& level : page) {
      const AuditStatus status = compare(level);
      items_.push_back({{std::move(level), status}});
    }
    if (std::ranges::none_of(items_, differs) || items_.size() >= max_waiting) flush();
  }

  /// Reads the row of each item that `wanted` picks, sends its cell `request_for(item, row)`, and
  /// calls `note(item, row, result)`. Unlike a bulk call, this tells generations. False if none was
  /// picked.
  bool revisit(auto wanted, auto request_for, auto note) {
    std::vector<std::reference_wrapper<Case>> picked;
    std::ranges::copy_if(items_, std::back_inserter(picked), wanted);
    in_pages(std::span(picked), [&](auto items) {
      std::vector<std::string> skus;
      for (const Case& item : items) skus.push_back(item.sku);
      const Survey::Page rows = survey_.read_sql(skus);
      Cache& cache = cache_of(counter_);
      const CallTimes times = cache.times();
      const auto results = wait_for_all<TakeResult>(rows.size(), [&](std::size_t i, auto done) {
        cache.submit(skus[i], request_for(items[i], rows[i]), times, std::move(done));
      });
      for (std::size_t i = 0; i < rows.size(); ++i) note(items[i].get(), rows[i], results[i]);
    });
    return !picked.empty();
  }

  /// Watches each difference until it vanishes, or its samples span the settle time.
  void settle() {
    const auto peek = [](const Case&, const StockLevel&) { return CellRequest{Op::peek}; };
    bool watching = revisit(differs, peek, std::mem_fn(&Case::resample));
    const Deadline end = Clock::now() + options_.settle;
    while (watching) {
      std::this_thread::sleep_for(options_.settle / 20);
      const bool last = Clock::now() >= end;
      watching = revisit(differs, peek, std::mem_fn(&Case::resample)) && !last;
    }
  }

  void repair() {
    // A correction is relative, so it keeps the sales since the samples. It names their generation,
    // so it is not made if somebody else has corrected the cell meanwhile.
    const auto mend = [](const Case& item, const StockLevel& row) {
      if (differs(item)) return CellRequest{Op::renew, item.drift, item.generation.value_or(0)};
      return CellRequest{Op::load, target(row).value_or(0)};
    };
    // A cell that somebody else has just loaded or corrected counts as repaired too.
    const auto note = [](Case& item, const StockLevel&, const Outcome& result) {
      item.repaired = result.applied() || result.reason() == Reason::already_seeded ||
                      result.reason() == Reason::stale_receipt;
    };
    revisit([](const Case& item) { return item.repairable && item.sql; }, mend, note);
    for (Case& item : items_) {
      if (item.repairable && !item.sql) item.repaired = counter_.erase(item.sku).applied();
    }
  }

  void flush() {
    settle();
    for (Case& item : items_) {
      if (differs(item)) item.judge();
      if (options_.cached_only && item.status == missing) item.status = ok;
      const bool raises = item.status == low || item.status == missing || item.status == corrupt;
      item.repairable = item.status == high || (raises && !options_.lower_only);
    }
    if (options_.repair) repair();
    for (Case& item : items_) report(item);
    items_.clear();
  }

  [[nodiscard]] std::optional<AuditStatus> trouble_in_sql(const AuditItem& item) const {
    if (is_orphaned(item)) return orphaned;
    if (!options_.skus.empty() && !item.sql && item.status == ok) return missing;
    if (item.ledger && item.ledger->unbalanced_orders > 0) return corrupt;
    if (item.sql.value_or(0) < 0) return negative;
    return std::nullopt;
  }

  void report(AuditItem& item) {
    // Trouble in SQL outranks the cell's, and no repair of the cache ends it.
    const std::optional<AuditStatus> in_sql = trouble_in_sql(item);
    if (in_sql) item.status = *in_sql;
    ++report_.checked;
    ++report_.found[item.status];
    if (in_sql || (item.status != ok && !item.repaired)) ++report_.unrepaired[item.status];
    report_.repairable += item.repairable;
    report_.repaired += item.repaired;
    if (options_.on_item) options_.on_item(item);
  }

  Counter& counter_;
  const AuditOptions& options_;
  Survey survey_;
  std::vector<Case> items_;
  AuditReport report_;
};

}  // namespace

std::string_view to_string(AuditStatus status) {
  constexpr std::array names{"ok",      "moving",   "missing",     "low",     "high",
                             "corrupt", "negative", "unavailable", "orphaned"};
  return names.at(static_cast<std::size_t>(status));
}

AuditReport audit(const TableOptions& sql, Counter& counter, const AuditOptions& options) {
  return Auditor(sql, counter, options).run();
}

void show(const TableOptions& sql, Counter& counter, const std::vector<std::string>& skus,
          const std::function<void(const StockLevel&)>& on_item) {
  Survey survey(sql);
  const auto scan = [&](const Survey::Visit& visit) {
    const auto add_rows = [&](Survey::Page page) {
      survey.read_ledger(page, CheckOrders::no);
      survey.read_rules(page);
      visit(std::move(page));
    };
    survey.scan(skus, add_rows, [](const auto&) {});
  };
  read_cells(counter, scan,
             [&](const auto& page) { std::ranges::for_each(page, std::cref(on_item)); });
}

}  // namespace stockcas
