#include <stockcas/audit.hpp>

#include <algorithm>
#include <thread>

#include "admin/survey.hpp"
#include "core/threads.hpp"
#include "counter/cache.hpp"
#include "counter/receipts.hpp"
#include "gate/drift.hpp"

namespace stockcas {
namespace {

using detail::Survey;
using enum AuditStatus;

/// What the cell should hold. A row that is oversold has nothing to sell.
std::optional<Quantity> target(const StockLevel& level) {
  return level.sql ? std::optional(std::max<Quantity>(*level.sql, 0)) : std::nullopt;
}

/// The status of the cell, by one sample.
AuditStatus compare(const StockLevel& level) {
  const auto cached = level.cache.available();
  if (cached) return cached == target(level) ? ok : cached < target(level) ? low : high;
  if (level.cache.reason() == Reason::not_seeded) return level.sql ? missing : ok;
  return level.cache.reason() == Reason::corrupt ? corrupt : unavailable;
}

bool differs(AuditStatus status) { return status == low || status == high; }

Quantity gap(const StockLevel& level) {
  return std::abs(level.cache.available().value_or(0) - target(level).value_or(0));
}

/// A SKU under audit, with what has been seen of a difference between SQL and its cell.
struct Case : AuditItem {
  detail::Window window{};
  std::optional<std::uint64_t> generation{};  // of the cell, in the window's first sample
  bool disturbed = false;  // the cell was replaced or corrected since, or the row came or went

  void resample(std::optional<Quantity> in_sql, const TakeResult& cell) {
    const StockLevel sample{.sql = in_sql, .cache = cell};
    status = compare(sample);
    if (differs(status)) {
      if (!generation) generation = detail::Receipts::generation(cell);
      disturbed |= generation != detail::Receipts::generation(cell) || !in_sql != !sql;
      window.see(in_sql.value_or(0), cell.available().value_or(0));
      if (gap(sample) >= gap(*this)) return;
    }
    sql = in_sql;
    cache = sample.cache;
  }

  /// REQUIRES: every sample has differed.
  void judge() {
    if (!disturbed) drift = detail::drift(window);
    status = drift > 0 ? low : drift < 0 || (!sql && !disturbed) ? high : moving;
  }
};

class Auditor {
 public:
  Auditor(const TableOptions& sql, Counter& counter, const AuditOptions& options)
      : counter_(counter), options_(options), survey_(sql, counter) {}

  AuditReport run() && {
    const auto visit = [this](Survey::Page page) { add(std::move(page)); };
    survey_.scan(Survey::Purpose::audit, options_.skus, visit,
                 [this](const auto&) { ++report_.skipped; });
    if (options_.skus.empty()) survey_.scan_orphans(visit);
    flush();
    return std::move(report_);
  }

 private:
  /// Items are buffered from the first difference on, so that all differences share one settle time
  /// and the report stays in order. This bounds the buffer.
  static constexpr std::size_t max_waiting = 100'000;

  void add(Survey::Page page) {
    for (StockLevel& level : page) {
      const AuditStatus status = compare(level);
      unsettled_ |= differs(status);
      items_.push_back({{std::move(level), status}});
    }
    if (!unsettled_ || items_.size() >= max_waiting) flush();
  }

  template <class Predicate>
  std::vector<Case*> select(Predicate wanted) {
    std::vector<Case*> selected;
    for (Case& item : items_) {
      if (wanted(item)) selected.push_back(&item);
    }
    return selected;
  }

  Survey::Page read_sql(std::span<Case*> items) {
    std::vector<std::string> skus;
    for (const Case* item : items) skus.push_back(item->sku);
    return survey_.read_sql(skus);
  }

  /// Makes a request of each item's cell, all at once. Unlike a bulk read, this gives generations.
  template <class RequestFor>
  std::vector<TakeResult> ask_cells(std::span<Case*> items, RequestFor request_for) {
    detail::Cache& cache = detail::cache_of(counter_);
    const detail::Deadline deadline = detail::deadline_for({}, cache.options().timeout);
    return detail::wait_for_all<TakeResult>(items.size(), [&](std::size_t i, auto done) {
      cache.submit(items[i]->sku, request_for(*items[i]), deadline, std::move(done));
    });
  }

  std::vector<Case*> suspects() {
    return select([](const Case& item) { return differs(item.status); });
  }

  /// Samples each difference again. False if there was none left.
  bool sample() {
    std::vector<Case*> watched = suspects();
    detail::in_pages(std::span(watched), [&](std::span<Case*> items) {
      const Survey::Page rows = read_sql(items);
      const auto cells =
          ask_cells(items, [](const Case&) { return detail::CellRequest{detail::Op::peek}; });
      for (std::size_t i = 0; i < items.size(); ++i) items[i]->resample(rows[i].sql, cells[i]);
    });
    return !watched.empty();
  }

  /// Watches each difference until it vanishes, or its samples span the settle time.
  void settle() {
    if (!sample()) return;
    const detail::Deadline end = detail::Clock::now() + options_.settle;
    for (bool last = false; !last;) {
      std::this_thread::sleep_for(options_.settle / 20);
      last = detail::Clock::now() >= end;
      if (!sample()) return;
    }
    for (Case* item : suspects()) item->judge();
  }

  [[nodiscard]] bool can_repair(const AuditItem& item) const {
    const AuditStatus status = item.status;
    return status == high ||
           (!options_.lower_only && (status == low || status == missing || status == corrupt));
  }

  /// A correction is relative, so it keeps the sales since the samples. It names their generation,
  /// so it is not made if somebody else has corrected the cell meanwhile, which is as good.
  void correct(std::span<Case*> items) {
    const auto results = ask_cells(items, [](const Case& item) {
      return detail::CellRequest{detail::Op::renew, item.drift, item.generation.value_or(0)};
    });
    for (std::size_t i = 0; i < items.size(); ++i) {
      items[i]->repaired = results[i].applied() || results[i].reason() == Reason::stale_receipt;
    }
  }

  /// Loads cells that are missing or corrupt, and erases those that have no row.
  void replace(std::span<Case*> items) {
    const Survey::Page current = read_sql(items);  // the audit's own reading may be seconds old
    std::vector<Line> absent;
    std::vector<Case*> loading;
    for (std::size_t i = 0; i < items.size(); ++i) {
      Case& item = *items[i];
      const auto quantity = target(current[i]);
      if (!quantity) {
        item.repaired = counter_.erase(item.sku).applied();
      } else if (item.status == missing) {
        absent.push_back({item.sku, *quantity});
        loading.push_back(&item);
      } else {
        item.repaired = has_cell(counter_.load(item.sku, *quantity));
      }
    }
    const std::vector<StockResult> loaded = counter_.load_many(absent);
    for (std::size_t i = 0; i < loading.size(); ++i) loading[i]->repaired = has_cell(loaded[i]);
  }

  static bool has_cell(const StockResult& result) { return result.available().has_value(); }

  void flush() {
    settle();
    for (Case& item : items_) {
      if (options_.cached_only && item.status == missing) item.status = ok;
      item.repairable = can_repair(item);
    }
    if (options_.repair) {
      const auto has_drifted = [](const Case& item) { return item.sql && item.drift != 0; };
      auto drifted = select([&](const Case& item) { return item.repairable && has_drifted(item); });
      auto broken = select([&](const Case& item) { return item.repairable && !has_drifted(item); });
      detail::in_pages(std::span(drifted), [this](auto items) { correct(items); });
      detail::in_pages(std::span(broken), [this](auto items) { replace(items); });
    }
    for (Case& item : items_) report(item);
    items_.clear();
    unsettled_ = false;
  }

  [[nodiscard]] std::optional<AuditStatus> trouble_in_sql(const AuditItem& item) const {
    if (detail::is_orphaned(item)) return orphaned;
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
  bool unsettled_ = false;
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
  const auto visit = [&](const Survey::Page& page) {
    std::ranges::for_each(page, std::cref(on_item));
  };
  Survey(sql, counter).scan(Survey::Purpose::show, skus, visit, [](const auto&) {});
}

}  // namespace stockcas
