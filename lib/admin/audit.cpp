#include <stockcas/audit.hpp>

#include <algorithm>
#include <functional>
#include <iterator>
#include <thread>

#include "core/require.hpp"
#include "core/threads.hpp"
#include "counter/cache.hpp"
#include "counter/receipts.hpp"
#include "gate/drift.hpp"
#include "ledger/survey.hpp"

namespace stockcas {
namespace {

using detail::CellRequest;
using detail::Op;
using detail::Survey;
using enum AuditStatus;

void read_cache(Counter& counter, Survey::Page& page) {
  std::vector<StockResult> cells = counter.peek_many(detail::skus_of(page));
  for (std::size_t i = 0; i < page.size(); ++i) {
    if (cells[i].reason() == Reason::misconfigured) {
      throw ConfigError(detail::in_quotes(page[i].sku) + ": " + cells[i].detail());
    }
    page[i].cache = std::move(cells[i]);
  }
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
  detail::Window window{};
  std::optional<std::uint64_t> generation{};  // of the cell, in the window's first sample
  bool disturbed = false;  // the cell was replaced or corrected since, or the row came or went

  void resample(const StockLevel& row, const TakeResult& cell) {
    const StockLevel sample{.sql = row.sql, .cache = cell};
    status = compare(sample);
    if (differs(*this)) {
      if (!generation) generation = detail::Receipts::generation(cell);
      disturbed |= generation != detail::Receipts::generation(cell) || !row.sql != !sql;
      window.see(row.sql.value_or(0), cell.available().value_or(0));
      if (gap(sample) >= gap(*this)) return;
    }
    sql = row.sql;
    cache = sample.cache;
  }

  /// REQUIRES: every sample has differed.
  void judge() {
    if (!disturbed) drift = detail::drift(window);
    status = drift > 0 ? low : drift < 0 || (!sql && !disturbed) ? high : moving;
  }
};

using Cases = std::span<std::reference_wrapper<Case>>;

/// A cell that somebody else has just loaded or corrected counts as repaired too.
void note_repairs(Cases items, const auto& results) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i].get().repaired = results[i].applied() ||
                              results[i].reason() == Reason::already_seeded ||
                              results[i].reason() == Reason::stale_receipt;
  }
}

class Auditor {
 public:
  Auditor(const TableOptions& sql, Counter& counter, const AuditOptions& options)
      : counter_(counter), options_(options), survey_(sql) {}

  AuditReport run() && {
    const bool all = options_.skus.empty();
    const auto add_rows = [&](Survey::Page page) {
      survey_.read_ledger(page, detail::CheckOrders::yes);
      if (all) std::erase_if(page, is_orphaned);  // they come last, with those that have no row
      add(std::move(page));
    };
    const auto add_orphans = [&](Survey::Page page) {
      survey_.read_ledger(page, detail::CheckOrders::no);
      std::erase_if(page, std::not_fn(is_orphaned));
      add(std::move(page));
    };
    survey_.scan(options_.skus, add_rows, [this](const auto&) { ++report_.skipped; });
    if (all) survey_.scan_rowless(add_orphans);
    flush();
    return std::move(report_);
  }

 private:
  /// Items are buffered from the first difference on, so that all differences share one settle time
  /// and the report stays in order. This bounds the buffer.
  static constexpr std::size_t max_waiting = 100'000;

  void add(Survey::Page page) {
    read_cache(counter_, page);
    for (StockLevel& level : page) {
      const AuditStatus status = compare(level);
      items_.push_back({{std::move(level), status}});
    }
    if (std::ranges::none_of(items_, differs) || items_.size() >= max_waiting) flush();
  }

  /// Calls `work(items, rows)` for pages of the items that `wanted` picks, with their rows as they
  /// are now. False if there were none.
  bool revisit(auto wanted, auto work) {
    std::vector<std::reference_wrapper<Case>> picked;
    std::ranges::copy_if(items_, std::back_inserter(picked), wanted);
    detail::in_pages(Cases(picked), [&](Cases items) {
      std::vector<std::string> skus;
      for (const Case& item : items) skus.push_back(item.sku);
      work(items, survey_.read_sql(skus));
    });
    return !picked.empty();
  }

  /// Sends each row's cell the request `request_for(i)`. Unlike a bulk call, this tells
  /// generations.
  std::vector<TakeResult> ask_cells(const Survey::Page& rows, auto request_for) {
    detail::Cache& cache = detail::cache_of(counter_);
    const detail::Deadline deadline = detail::deadline_for({}, cache.options().timeout);
    return detail::wait_for_all<TakeResult>(rows.size(), [&](std::size_t i, auto done) {
      cache.submit(rows[i].sku, request_for(i), deadline, std::move(done));
    });
  }

  /// Watches each difference until it vanishes, or its samples span the settle time.
  void settle() {
    const auto sample = [this](Cases items, const Survey::Page& rows) {
      const auto cells = ask_cells(rows, [](std::size_t) { return CellRequest{Op::peek}; });
      for (std::size_t i = 0; i < items.size(); ++i) items[i].get().resample(rows[i], cells[i]);
    };
    bool watching = revisit(differs, sample);
    const detail::Deadline end = detail::Clock::now() + options_.settle;
    while (watching) {
      std::this_thread::sleep_for(options_.settle / 20);
      const bool last = detail::Clock::now() >= end;
      watching = revisit(differs, sample) && !last;
    }
  }

  [[nodiscard]] bool can_repair(const AuditItem& item) const {
    const AuditStatus status = item.status;
    return status == high ||
           (!options_.lower_only && (status == low || status == missing || status == corrupt));
  }

  void repair() {
    // A cache that has restarted has lost many cells, so those are loaded in bulk.
    const auto absent = [](const Case& item) { return item.repairable && item.status == missing; };
    revisit(absent, [this](Cases items, const Survey::Page& rows) {
      std::vector<Line> stock;
      for (const StockLevel& row : rows) stock.push_back({row.sku, target(row).value_or(0)});
      note_repairs(items, counter_.load_many(stock));
    });
    // A correction is relative, so it keeps the sales since the samples. It names their generation,
    // so it is not made if somebody else has corrected the cell meanwhile.
    const auto wrong = [&](const Case& item) {
      return item.repairable && item.sql && !absent(item);
    };
    revisit(wrong, [this](Cases items, const Survey::Page& rows) {
      const auto mend = [&](std::size_t i) {
        const Case& item = items[i];
        if (item.status == corrupt) return CellRequest{Op::load, target(rows[i]).value_or(0)};
        return CellRequest{Op::renew, item.drift, item.generation.value_or(0)};
      };
      note_repairs(items, ask_cells(rows, mend));
    });
    for (Case& item : items_) {
      if (item.repairable && !item.sql) item.repaired = counter_.erase(item.sku).applied();
    }
  }

  void flush() {
    settle();
    for (Case& item : items_) {
      if (differs(item)) item.judge();
      if (options_.cached_only && item.status == missing) item.status = ok;
      item.repairable = can_repair(item);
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
  switch (status) {
    case ok: return "ok";
    case moving: return "moving";
    case missing: return "missing";
    case low: return "low";
    case high: return "high";
    case corrupt: return "corrupt";
    case negative: return "negative";
    case unavailable: return "unavailable";
    case orphaned: return "orphaned";
  }
  return {};
}

AuditReport audit(const TableOptions& sql, Counter& counter, const AuditOptions& options) {
  return Auditor(sql, counter, options).run();
}

void show(const TableOptions& sql, Counter& counter, const std::vector<std::string>& skus,
          const std::function<void(const StockLevel&)>& on_item) {
  Survey survey(sql);
  const auto visit = [&](Survey::Page page) {
    survey.read_ledger(page, detail::CheckOrders::no);
    survey.read_rules(page);
    read_cache(counter, page);
    std::ranges::for_each(page, std::cref(on_item));
  };
  survey.scan(skus, visit, [](const auto&) {});
}

}  // namespace stockcas
