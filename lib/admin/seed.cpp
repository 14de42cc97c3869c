#include <stockcas/seed.hpp>

#include <algorithm>
#include <stdexcept>

#include "admin/survey.hpp"
#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "ledger/seeding.hpp"

namespace stockcas {
namespace {

/// In the order of their SKUs, the rows are next to each other in the table's index.
std::vector<Line> checked_and_sorted(std::vector<Line> stock) {
  for (const auto& [sku, quantity] : stock) detail::require_quantity(sku, quantity, 0);
  std::ranges::sort(stock, {}, &Line::sku);
  if (const auto repeat = std::ranges::adjacent_find(stock, {}, &Line::sku);
      repeat != stock.end()) {
    throw std::invalid_argument("SKU " + detail::in_quotes(repeat->sku) + " is listed twice");
  }
  return stock;
}

/// The cache half of `seed`, and the report.
class Loader {
 public:
  Loader(Counter& counter, const SeedOptions& options) : counter_(counter), options_(options) {
    // Before SQL is touched, so that a cache that is down changes nothing.
    if (const Outcome reachable = counter.ping(); !reachable.applied())
      detail::throw_error(reachable);
  }

  /// `current` is what SQL holds for each item now: a sale may have begun since the commit.
  void load(std::span<const SeedItem> items, const detail::Survey::Page& current) {
    if (options_.dry_run) return preview(items);
    std::vector<Line> stock;
    std::vector<bool> written;
    for (std::size_t i = 0; i < current.size(); ++i) {
      if (!current[i].sql) continue;
      stock.push_back({current[i].sku, std::max<Quantity>(*current[i].sql, 0)});
      written.push_back(items[i].action != SeedAction::kept);
    }
    const std::vector<StockResult> loaded = counter_.load_many(stock);
    for (std::size_t i = 0; i < stock.size(); ++i) finish(stock[i], loaded[i], written[i]);
    for (const SeedItem& item : items) report(item);
  }

  void report(SeedItem item) {
    if (!item.after) item.action = SeedAction::skipped;
    switch (item.action) {
      case SeedAction::created: ++report_.created; break;
      case SeedAction::overwritten: ++report_.overwritten; break;
      case SeedAction::kept: ++report_.kept; break;
      case SeedAction::skipped: ++report_.skipped; break;
    }
    if (options_.on_item) options_.on_item(item);
  }

  [[nodiscard]] const SeedReport& result() const { return report_; }

 private:
  void preview(std::span<const SeedItem> items) {
    const std::vector<StockResult> cells = counter_.peek_many(detail::skus_of(items));
    for (std::size_t i = 0; i < items.size(); ++i) {
      const bool stays = items[i].action == SeedAction::kept
                             ? cells[i].applied()
                             : cells[i].available() == items[i].after;
      report_.cells_loaded += items[i].after && !stays;
      report(items[i]);
    }
  }

  /// Deals with a cell that was there already. That of a kept row may be in use, and stays.
  void finish(const Line& line, StockResult result, bool written) {
    if (result.reason() == Reason::corrupt) result = counter_.load(line.sku, line.quantity);
    if (result.reason() == Reason::already_seeded) {
      if (result.available() == line.quantity) return;
      if (!written) {
        ++report_.cells_differing;
        return;
      }
      result = result.available() < line.quantity ? counter_.raise_to(line.sku, line.quantity)
                                                  : counter_.lower_to(line.sku, line.quantity);
    }
    if (!result.applied()) {
      const std::string cause =
          result.detail().empty() ? std::string(to_string(result.reason())) : result.detail();
      throw UnavailableError("SQL is whole, but the cache is not all loaded; seed again (" +
                             detail::in_quotes(line.sku) + ": " + cause + ")");
    }
    ++report_.cells_loaded;
  }

  Counter& counter_;
  const SeedOptions& options_;
  SeedReport report_;
};

}  // namespace

std::string_view to_string(SeedAction action) {
  switch (action) {
    case SeedAction::created: return "created";
    case SeedAction::overwritten: return "overwritten";
    case SeedAction::kept: return "kept";
    case SeedAction::skipped: return "skipped";
  }
  return {};
}

SeedReport seed(const TableOptions& sql, Counter& counter, std::vector<Line> stock,
                const SeedOptions& options) {
  const std::vector<Line> sorted = checked_and_sorted(std::move(stock));
  detail::database_for(sql);
  Loader loader(counter, options);
  detail::SeededRows rows = detail::seed_rows(sql, sorted, options);
  if (!rows.held.empty()) return {.blocked_by_holds = std::move(rows.held)};

  std::optional<detail::Survey> survey;
  if (!options.dry_run) survey.emplace(sql, counter);
  auto change = rows.changes.begin();
  detail::in_pages(std::span(sorted), [&](std::span<const Line> page) {
    std::vector<SeedItem> items;
    for (const auto& [sku, quantity] : page) {
      const auto [action, before] = *change++;
      items.push_back({sku, action, before, action == SeedAction::kept ? before : quantity});
    }
    loader.load(items, survey ? survey->read_sql(detail::skus_of(page)) : detail::Survey::Page());
  });
  SeedReport report = loader.result();
  report.had_orders = std::move(rows.had_orders);
  return report;
}

SeedReport seed_cache(const TableOptions& sql, Counter& counter, const SeedOptions& options,
                      const std::vector<std::string>& only) {
  detail::Survey survey(sql, counter);
  Loader loader(counter, options);
  const auto visit = [&](const detail::Survey::Page& page) {
    std::vector<SeedItem> items;
    for (const StockLevel& level : page) {
      items.push_back({level.sku, SeedAction::kept, level.sql, level.sql});
    }
    loader.load(items, page);
  };
  survey.scan_sql(only, visit, [&](const detail::StockRow& row) {
    loader.report({row.sku, SeedAction::skipped, row.quantity, row.quantity});
  });
  return loader.result();
}

}  // namespace stockcas
