// A seed has two halves: one transaction writes the rows, and then the cells are loaded from them.

#include <stockcas/seed.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <stdexcept>

#include <stockcas/schema.hpp>

#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "ledger/ledger.hpp"
#include "ledger/survey.hpp"

namespace stockcas {
namespace {

using namespace detail;
using enum SeedAction;

[[noreturn]] void refuse(const std::string& message) {
  throw sql::Error(sql::Fault::rejected, message);
}

/// What became of a line's row. A SeedItem for each of a million lines would double the memory.
struct Change {
  SeedAction action = created;
  std::optional<Quantity> before{};
};

/// One try at the transaction, or under `dry_run` only its reads.
class Seeder {
 public:
  Seeder(sql::Connection& db, const Layout& layout, const SeedOptions& options)
      : db_(db), layout_(layout), options_(options) {}

  /// Fills in one change for each line. Returns the SKUs that have holds, and writes nothing if
  /// there are any. REQUIRES: `stock` is sorted by SKU.
  std::vector<std::string> run(std::span<const Line> stock, std::span<Change> changes) {
    if (!options_.dry_run) db_.run(db_.begin());
    in_pages(stock, [&](auto page) { seed(page, changes.subspan(page.data() - stock.data())); });
    // This comes last, when all the rows are locked and can get no new hold, so that the holds are
    // read once for the whole seed.
    std::vector<std::string> held;
    if (layout_.version > 0) {
      for (const sql::Row& row : db_.run({select_held_units(tables_)}).rows) {
        const auto line = std::ranges::lower_bound(stock, row.text(0), {}, &Line::sku);
        if (row.number(1) <= 0 || line == stock.end() || line->sku != row.text(0)) continue;
        if (changes[line - stock.begin()].action != kept) held.push_back(line->sku);
      }
    }
    std::ranges::sort(held);
    const bool commits = !options_.dry_run && held.empty();
    if (commits && options_.overwrite && layout_.version > 0) db_.run(count_revival(tables_));
    commits ? void(db_.run(sql::commit())) : db_.rollback();
    return held;
  }

 private:
  /// The page's rows. Refuses one that the database matches to a SKU but we do not.
  StringMap<StockRow> read(std::span<const Line> page, Lock lock) {
    StringMap<StockRow> found = rows_.read(db_, skus_of(page), lock);
    for (const auto& [sku, row] : found) {
      if (std::ranges::binary_search(page, sku, {}, &Line::sku)) continue;
      refuse(name_ + " cannot tell a SKU in the input from its row " + in_quotes(sku) +
             "; spell it as the table does");
    }
    return found;
  }

  void seed(std::span<const Line> page, std::span<Change> changes) {
    const auto existing = read(page, Lock(options_.overwrite && !options_.dry_run));
    std::vector<Line> added, replaced;
    for (std::size_t i = 0; i < page.size(); ++i) {
      if (const auto row = existing.find(page[i].sku); row != existing.end()) {
        changes[i] = {options_.overwrite ? overwritten : kept, row->second.quantity};
        if (options_.overwrite) replaced.push_back(page[i]);
      } else {
        require_creatable(page[i].sku);
        changes[i] = {created};
        added.push_back(page[i]);
      }
    }

    sql::Script writes;
    if (layout_.version > 0 && !replaced.empty()) record(writes, replaced, existing);
    if (options_.dry_run) return;
    rows_.overwrite(writes, replaced);
    rows_.insert(writes, added);
    db_.run(writes);
    if (own_table_ && !added.empty()) read(page, Lock::no);  // the column may have altered one
  }

  void require_creatable(const std::string& sku) const {
    if (!rows_.can_hold(sku)) {
      refuse("the key of " + name_ + " is an integer, which cannot hold the SKU " + in_quotes(sku));
    }
    if (own_table_ && !options_.create) {
      refuse(name_ + " has no row for " + in_quotes(sku) + "; --create allows adding rows");
    }
  }

  /// Adds a `seed` movement for each line. REQUIRES: their stock rows are locked.
  void record(sql::Script& writes, std::span<const Line> lines, const StringMap<StockRow>& before) {
    const Time now = read_clock(db_);
    Changes changes;
    for (const auto& [sku, quantity] : lines) {
      Quantity delta = 0;
      if (__builtin_sub_overflow(quantity, before.at(sku).quantity.value_or(0), &delta)) {
        refuse("the change to the quantity of " + in_quotes(sku) + " is too large to record");
      }
      changes.movements.push_back({0, sku, MovementKind::seed, "", "", delta, quantity, now});
    }
    for (const Insert& insert : inserts(tables_, changes))
      sql::insert(writes, insert.into(), insert.rows);
  }

  sql::Connection& db_;
  const Layout& layout_;
  const SeedOptions& options_;
  const StockRows rows_{db_, layout_.options};
  const OrderTables tables_{db_.dialect(), layout_.options.table_prefix};
  const std::string name_ = "table " + in_quotes(stock_table_name(layout_.options));
  const bool own_table_ = !layout_.options.table.empty();
};

/// The tables that the seed is for, or nothing if it is to create them. Ours may be missing only
/// from an empty database: in any other, the caller has likely forgotten to name a table, and its
/// units would get a second row.
std::optional<Layout> find_tables(sql::Connection& db, const TableOptions& table,
                                  const SeedOptions& options) {
  // An overwrite has to write a movement. Any other seed makes do with rights to the stock alone.
  Layout layout = options.overwrite ? read_layout(db, table, OtherTable::do_without)
                                    : read_layout_if_allowed(db, table);
  const std::string ours = stock_table_name(table);
  if (!layout.options.table.empty() || !describe(db, ours).empty()) return layout;
  if (layout.version == 0 && !has_other_tables(db, table.table_prefix)) return std::nullopt;
  throw sql::Error(
      sql::Fault::misconfigured,
      "this database has tables, but no " + in_quotes(ours) +
          "; name your own stock table with --table, or run `stockctl init` to create ours");
}

/// The SKUs' rows and histories. `survey` is null if the database is new, and has neither.
Survey::Page look_up(Survey* survey, const std::vector<std::string>& skus) {
  Survey::Page levels;
  for (const std::string& sku : skus) levels.push_back({sku});
  if (survey == nullptr || skus.empty()) return levels;
  levels = survey->read_sql(skus);
  survey->read_ledger(levels, CheckOrders::no);
  return levels;
}

/// The cell of a SKU that this database has neither a row nor a history of belongs to another,
/// which the caller may have meant.
void refuse_foreign_cells(Counter& counter, Survey* survey, std::span<const Line> page) {
  std::vector<std::string> differing;
  const std::vector<StockResult> cells = counter.peek_many(skus_of(page));
  for (auto cell = cells.begin(); const auto& [sku, quantity] : page) {
    if (cell++->available().value_or(quantity) != quantity) differing.push_back(sku);
  }
  for (const StockLevel& level : look_up(survey, differing)) {
    if (level.sql || level.ledger) continue;
    throw ConfigError(in_quotes(level.sku) +
                      " is new to this database, but the cache has other stock of it; name the "
                      "right database with --db, or replace the cells with --overwrite");
  }
}

/// Before SQL is touched, so that a cache that is down changes nothing.
void require_cache(Counter& counter) {
  if (const Outcome reachable = counter.ping(); !reachable.applied()) throw_error(reachable);
}

/// The SQL half of `seed`.
SeedReport seed_rows(const TableOptions& table, Counter& counter, std::span<const Line> stock,
                     std::span<Change> changes, const SeedOptions& options) {
  const sql::Database database = database_for(table);
  require_cache(counter);
  const bool sqlite = &database.dialect() == &sql::sqlite_dialect;
  std::optional<Layout> layout;
  std::error_code unreadable;
  if (!sqlite || !table.table.empty() || std::filesystem::exists(table.database, unreadable)) {
    layout =
        sql::Session(database, sql::Access::read).run_with_retries(table.timeout, [&](auto& db) {
          return find_tables(db, table, options);
        });
  }
  SeedReport report;
  auto survey = layout ? std::make_unique<Survey>(table) : nullptr;
  in_pages(stock, [&](std::span<const Line> page) {
    if (!options.overwrite) return refuse_foreign_cells(counter, survey.get(), page);
    for (const StockLevel& level : look_up(survey.get(), skus_of(page))) {
      if (level.sql && level.ledger && level.ledger->sold > 0)
        report.had_orders.push_back(level.sku);
    }
  });
  survey.reset();
  if (!layout && options.dry_run) return {};
  if (!layout) init(table);

  const auto run = [&](const SeedOptions& how) {
    sql::Session session(database, how.dry_run ? sql::Access::read : sql::Access::write);
    return session.run_with_retries(table.timeout, [&](sql::Connection& db) {
      return Seeder(db, layout ? *layout : read_layout(db, table), how).run(stock, changes);
    });
  };
  if (sqlite && layout && !layout->options.table.empty() && !options.dry_run) {
    // Opening the file for writing switches it to WAL, which a seed that is refused must not do.
    run({.overwrite = options.overwrite, .create = options.create, .dry_run = true});
  }
  report.blocked_by_holds = run(options);
  return report;
}

/// The cache half of a seed, for one page. `rows` is what SQL holds for each item now: a sale may
/// have begun since the commit.
void load_cells(Counter& counter, const std::vector<SeedItem>& items, const Survey::Page& rows,
                const SeedOptions& options, SeedReport& report) {
  std::vector<Line> stock;
  for (const StockLevel& row : rows) {
    if (row.sql) stock.push_back({row.sku, std::max<Quantity>(*row.sql, 0)});
  }
  auto cells = options.dry_run ? counter.peek_many(skus_of(stock)) : counter.load_many(stock);
  for (std::size_t i = 0, next = 0; i < rows.size(); ++i) {
    if (!rows[i].sql) continue;
    const auto& [sku, quantity] = stock[next];
    StockResult& cell = cells[next++];
    if (cell.reason() == Reason::corrupt && !options.dry_run) cell = counter.load(sku, quantity);
    const bool was_there =
        options.dry_run ? cell.applied() : cell.reason() == Reason::already_seeded;
    if (was_there && (cell.available() == quantity || items[i].action == kept)) {
      report.cells_differing += cell.available() != quantity;  // it may be in use, so it stays
      continue;
    }
    ++report.cells_loaded;
    if (options.dry_run) continue;
    if (was_there) {
      cell = cell.available() < quantity ? counter.raise_to(sku, quantity)
                                         : counter.lower_to(sku, quantity);
    }
    if (cell.applied()) continue;
    const std::string cause(cell.detail().empty() ? to_string(cell.reason()) : cell.detail());
    throw UnavailableError("SQL is whole, but the cache is not all loaded; seed again (" +
                           in_quotes(sku) + ": " + cause + ")");
  }
  for (SeedItem item : items) {
    if (!item.after) item.action = skipped;
    report.created += item.action == created;
    report.overwritten += item.action == overwritten;
    report.kept += item.action == kept;
    report.skipped += item.action == skipped;
    if (options.on_item) options.on_item(item);
  }
}

}  // namespace

std::string_view to_string(SeedAction action) {
  constexpr std::array names{"created", "overwritten", "kept", "skipped"};
  return names.at(static_cast<std::size_t>(action));
}

SeedReport seed(const TableOptions& sql, Counter& counter, std::vector<Line> stock,
                const SeedOptions& options) {
  for (const auto& [sku, quantity] : stock) require_quantity(sku, quantity, 0);
  // In the order of their SKUs, the rows are next to each other in the table's index.
  std::ranges::sort(stock, {}, &Line::sku);
  if (const auto twice = std::ranges::adjacent_find(stock, {}, &Line::sku); twice != stock.end()) {
    throw std::invalid_argument("SKU " + in_quotes(twice->sku) + " is listed twice");
  }
  std::vector<Change> changes(stock.size());
  SeedReport report = seed_rows(sql, counter, stock, changes, options);
  if (!report.blocked_by_holds.empty()) return {.blocked_by_holds = report.blocked_by_holds};

  const auto survey = options.dry_run ? nullptr : std::make_unique<Survey>(sql);
  auto change = changes.begin();
  in_pages(std::span(stock), [&](std::span<const Line> page) {
    std::vector<SeedItem> items;
    Survey::Page rows = survey ? survey->read_sql(skus_of(page)) : Survey::Page();
    for (const auto& [sku, quantity] : page) {
      const auto [action, before] = *change++;
      items.push_back({sku, action, before, action == kept ? before : quantity});
      if (!survey) rows.push_back({sku, items.back().after});
    }
    load_cells(counter, items, rows, options, report);
  });
  return report;
}

SeedReport seed_cache(const TableOptions& sql, Counter& counter, const SeedOptions& options,
                      const std::vector<std::string>& only) {
  Survey survey(sql);
  require_cache(counter);
  SeedReport report;
  const auto load = [&](const Survey::Page& rows) {
    std::vector<SeedItem> items;
    for (const StockLevel& row : rows) items.push_back({row.sku, kept, row.sql, row.sql});
    load_cells(counter, items, rows, options, report);
  };
  survey.scan(only, load, [&](const StockRow& row) {
    load_cells(counter, {{row.sku, skipped, row.quantity, row.quantity}}, {}, options, report);
  });
  return report;
}

}  // namespace stockcas
