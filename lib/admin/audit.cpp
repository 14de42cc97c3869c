#include <stockcas/audit.hpp>

#include <algorithm>
#include <thread>

#include "admin/survey.hpp"
#include "core/clock.hpp"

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

bool differs(AuditStatus status) { return status == low || status == high || status == moving; }

Quantity gap(const StockLevel& level) {
  return std::abs(level.cache.available().value_or(0) - target(level).value_or(0));
}

/// Takes one more sample of a difference into account.
void resample(AuditItem& item, StockLevel sample) {
  const AuditStatus status = compare(sample);
  if (differs(status)) {
    if (sample.sql != item.sql || sample.cache.available() != item.cache.available()) {
      item.status = moving;
    }
    if (gap(sample) >= gap(item)) return;
  } else {
    item.status = status;
  }
  item.sql = sample.sql;
  item.cache = std::move(sample.cache);
}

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
      items_.push_back({std::move(level), status});
    }
    if (!unsettled_ || items_.size() >= max_waiting) flush();
  }

  template <class Predicate>
  std::vector<AuditItem*> select(Predicate wanted) {
    std::vector<AuditItem*> selected;
    for (AuditItem& item : items_) {
      if (wanted(item)) selected.push_back(&item);
    }
    return selected;
  }

  Survey::Page read_sql(std::span<AuditItem*> items) {
    std::vector<std::string> skus;
    for (const AuditItem* item : items) skus.push_back(item->sku);
    return survey_.read_sql(skus);
  }

  void settle() {
    const detail::Deadline end = detail::Clock::now() + options_.settle;
    for (bool last = false; !last;) {
      auto suspects = select([](const AuditItem& item) { return differs(item.status); });
      if (suspects.empty()) return;
      std::this_thread::sleep_for(options_.settle / 20);
      last = detail::Clock::now() >= end;
      detail::in_pages(std::span(suspects), [&](std::span<AuditItem*> items) {
        Survey::Page page = read_sql(items);
        survey_.read_cache(page);
        for (std::size_t i = 0; i < items.size(); ++i) resample(*items[i], std::move(page[i]));
      });
    }
  }

  [[nodiscard]] bool can_repair(const AuditItem& item) const {
    const AuditStatus status = item.status;
    return status == high ||
           (!options_.lower_only && (status == low || status == missing || status == corrupt));
  }

  void repair(std::span<AuditItem*> items) {
    const Survey::Page current = read_sql(items);  // the audit's own reading may be seconds old
    std::vector<Line> absent;
    std::vector<AuditItem*> loading;
    for (std::size_t i = 0; i < items.size(); ++i) {
      AuditItem& item = *items[i];
      const auto quantity = target(current[i]);
      if (!quantity) {
        item.repaired = counter_.erase(item.sku).applied();
      } else if (item.status == missing) {
        absent.push_back({item.sku, *quantity});
        loading.push_back(&item);
      } else {
        item.repaired = has_cell(item.status == low    ? counter_.raise_to(item.sku, *quantity)
                                 : item.status == high ? counter_.lower_to(item.sku, *quantity)
                                                       : counter_.load(item.sku, *quantity));
      }
    }
    const std::vector<StockResult> loaded = counter_.load_many(absent);
    for (std::size_t i = 0; i < loading.size(); ++i) loading[i]->repaired = has_cell(loaded[i]);
  }

  static bool has_cell(const StockResult& result) { return result.available().has_value(); }

  void flush() {
    settle();
    auto broken = select([this](const AuditItem& item) { return can_repair(item); });
    for (AuditItem* item : broken) item->repairable = true;
    if (options_.repair) detail::in_pages(std::span(broken), [this](auto items) { repair(items); });
    for (AuditItem& item : items_) report(item);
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
  std::vector<AuditItem> items_;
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
