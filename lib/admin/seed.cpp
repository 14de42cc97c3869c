#include <stockcas/seed.hpp>

#include <algorithm>
#include <cassert>
#include <filesystem>
#include <set>
#include <stdexcept>

#include <stockcas/schema.hpp>

#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "ledger/schema.hpp"
#include "ledger/survey.hpp"
#include "ledger/totals.hpp"

namespace stockcas {
namespace detail {
namespace {

struct SeededRows {
  struct Change {
    SeedAction action = SeedAction::created;
    std::optional<Quantity> before{};
  };
  std::vector<Change> changes;    // one for each line of the stock
  std::vector<std::string> held;  // if there are any, nothing was written
  std::vector<std::string> had_orders{};
};

[[noreturn]] void refuse(const std::string& message) {
  throw sql::Error(sql::Fault::rejected, message);
}

/// An overwrite has to write a movement. Any other seed makes do with rights to the stock alone.
Layout layout_for(sql::Connection& connection, const TableOptions& table,
                  const SeedOptions& options) {
  return options.overwrite ? read_layout(connection, table, OtherTable::do_without)
                           : read_layout_if_allowed(connection, table);
}

/// One try at the transaction.
class Seeder {
 public:
  Seeder(sql::Connection& connection, const TableOptions& table, const SeedOptions& options)
      : connection_(connection),
        options_(options),
        layout_(layout_for(connection, table, options)),
        rows_(connection, layout_.options),
        tables_(connection.dialect(), table.table_prefix),
        name_("table " + in_quotes(rows_.name())),
        own_table_(!layout_.options.table.empty()) {}

  SeededRows run(std::span<const Line> stock) && {
    if (!options_.dry_run) connection_.run(connection_.begin());
    result_.changes.reserve(stock.size());
    in_pages(stock, [this](std::span<const Line> page) { seed(page); });
    if (layout_.version > 0) find_holds(stock);
    std::ranges::sort(result_.held);
    std::ranges::sort(result_.had_orders);
    if (options_.dry_run || !result_.held.empty()) {
      connection_.rollback();
    } else {
      connection_.run(sql::commit());
    }
    return std::move(result_);
  }

 private:
  /// The rows of `skus`. Refuses a row that the database matches to one of them but we do not.
  StringMap<std::optional<Quantity>> read(const std::vector<std::string>& skus, Lock lock) {
    const std::set<std::string_view> wanted(skus.begin(), skus.end());
    StringMap<std::optional<Quantity>> found;
    for (const sql::Row& stored : connection_.run(rows_.select(skus, lock)).rows) {
      const StockRow row = StockRows::parse(stored);
      if (!wanted.contains(row.sku)) {
        refuse(name_ + " cannot tell a SKU in the input from its row " + in_quotes(row.sku) +
               "; spell it as the table does");
      }
      found.emplace(row.sku, row.quantity);
    }
    return found;
  }

  void seed(std::span<const Line> page) {
    const std::vector<std::string> skus = skus_of(page);
    const auto existing = read(skus, Lock(options_.overwrite && !options_.dry_run));

    std::vector<Line> created;
    std::vector<Line> overwritten;
    for (const Line& line : page) {
      const auto row = existing.find(line.sku);
      if (row == existing.end()) {
        require_creatable(line.sku);
        created.push_back(line);
        result_.changes.push_back({SeedAction::created});
      } else {
        if (options_.overwrite) overwritten.push_back(line);
        result_.changes.push_back(
            {options_.overwrite ? SeedAction::overwritten : SeedAction::kept, row->second});
      }
    }

    if (layout_.version > 0 && !overwritten.empty()) record(overwritten, existing);
    if (options_.dry_run) return;
    std::vector<sql::Statement> writes;
    rows_.overwrite(writes, overwritten);
    rows_.insert(writes, created);
    connection_.run(writes);
    if (own_table_ && !created.empty()) read(skus, Lock::no);  // the column may have altered one
  }

  void require_creatable(const std::string& sku) const {
    if (!rows_.can_hold(sku)) {
      refuse("the key of " + name_ + " is an integer, which cannot hold the SKU " + in_quotes(sku));
    }
    if (own_table_ && !options_.create) {
      refuse(name_ + " has no row for " + in_quotes(sku) + "; --create allows adding rows");
    }
  }

  /// Writes a `seed` movement for each. REQUIRES: their stock rows are locked.
  void record(std::span<const Line> overwritten, const StringMap<std::optional<Quantity>>& before) {
    find_orders(skus_of(overwritten));
    const sql::Result clock =
        connection_.run({"SELECT " + std::string(connection_.dialect().clock)});
    const sql::Value now = sql::or_null(clock.rows.front().number(0));
    std::vector<std::vector<sql::Value>> movements;
    for (const auto& [sku, quantity] : overwritten) {
      Quantity delta = 0;
      if (__builtin_sub_overflow(quantity, before.at(sku).value_or(0), &delta)) {
        refuse("the change to the quantity of " + in_quotes(sku) + " is too large to record");
      }
      movements.push_back({sku, "seed", sql::Null(), sql::Null(), delta, quantity, now});
    }
    std::vector<sql::Statement> writes;
    sql::insert(writes, tables_.movements + std::string(OrderTables::movement_columns), movements);
    if (!options_.dry_run) connection_.run(writes);
  }

  /// Notes those of `skus` that have had orders, which may all have been pruned.
  void find_orders(std::span<const std::string> skus) {
    // SUBSTR keeps PostgreSQL off the index on order ids, which it would read whole.
    const std::string ordered =
        ", COALESCE((SELECT 1 FROM " + tables_.totals + " t WHERE t.sku = " + rows_.sku_bytes() +
        " AND t.ordered > 0), (SELECT 1 FROM " + tables_.movements + " m" + tables_.by_sku +
        " WHERE m.sku = " + rows_.sku_bytes() + " AND SUBSTR(m.order_id, 1) IS NOT NULL LIMIT 1))";
    for (const sql::Row& row : connection_.run(rows_.select(skus, Lock::no, ordered)).rows) {
      if (row.number(StockRows::columns)) result_.had_orders.push_back(row.text(0));
    }
  }

  /// Notes the rows that were written although they have holds. This comes last, when all of them
  /// are locked and can get no new hold, so that the holds are read once for the whole seed.
  void find_holds(std::span<const Line> stock) {
    const sql::Result held = connection_.run({select_held_units(connection_.dialect(), tables_)});
    for (const sql::Row& row : held.rows) {
      const std::string& sku = row.text(0);
      const auto line = std::ranges::lower_bound(stock, sku, {}, &Line::sku);
      if (row.number(1) <= 0 || line == stock.end() || line->sku != sku) continue;
      const SeededRows::Change& change =
          result_.changes[static_cast<std::size_t>(line - stock.begin())];
      if (change.action != SeedAction::kept) result_.held.push_back(sku);
    }
  }

  sql::Connection& connection_;
  const SeedOptions& options_;
  const Layout layout_;
  const StockRows rows_;
  const OrderTables tables_;
  const std::string name_;
  const bool own_table_;
  SeededRows result_;
};

enum class Target { missing, ours, users };

/// The table that the seed is for. Ours may be missing only from an empty database: in any other,
/// the caller has likely forgotten to name a table, and its units would get a second row.
Target find_target(const sql::Database& database, const TableOptions& table,
                   const SeedOptions& options) {
  if (!table.table.empty()) return Target::users;
  std::error_code unreadable;
  if (&database.dialect() == &sql::sqlite_dialect &&
      !std::filesystem::exists(table.database, unreadable)) {
    return Target::missing;
  }
  return sql::Session(database, sql::Access::read)
      .run_with_retries(table.timeout, [&](auto& connection) {
        const Layout layout = layout_for(connection, table, options);
        if (!layout.options.table.empty()) return Target::users;
        const std::string ours = stock_table_name(table);
        if (!describe(connection, ours).empty()) return Target::ours;
        if (layout.version == 0 && !ddl::has_other_tables(connection, table.table_prefix)) {
          return Target::missing;
        }
        throw sql::Error(
            sql::Fault::misconfigured,
            "this database has tables, but no " + in_quotes(ours) +
                "; name your own stock table with --table, or run `stockctl init` to create ours");
      });
}

/// Cells that are older than the database belong to another, which the caller may have meant.
void refuse_foreign_cells(Counter& counter, std::span<const Line> page) {
  const std::vector<StockResult> cells = counter.peek_many(skus_of(page));
  for (std::size_t i = 0; i < page.size(); ++i) {
    if (cells[i].available().value_or(page[i].quantity) == page[i].quantity) continue;
    throw ConfigError("the database is new, but the cache has other stock of " +
                      in_quotes(page[i].sku) +
                      "; name the right database with --db, or replace the cells with --overwrite");
  }
}

/// The SQL half of `seed`: one transaction, or under `dry_run` only reads.
/// REQUIRES: `stock` is sorted by SKU.
SeededRows seed_rows(const TableOptions& table, Counter& counter, std::span<const Line> stock,
                     const SeedOptions& options) {
  assert(std::ranges::is_sorted(stock, {}, &Line::sku));
  const sql::Database database = database_for(table);
  const Target target = find_target(database, table, options);
  if (target == Target::missing) {
    if (!options.overwrite)
      in_pages(stock, [&](auto page) { refuse_foreign_cells(counter, page); });
    if (options.dry_run) return {std::vector<SeededRows::Change>(stock.size()), {}};
    init(table);
  }
  if (!options.dry_run && target == Target::users && &database.dialect() == &sql::sqlite_dialect) {
    // Opening the file for writing switches it to WAL, which a seed that is refused must not do.
    seed_rows(table, counter, stock,
              {.overwrite = options.overwrite, .create = options.create, .dry_run = true});
  }

  // A duplicate key is a race with another seed, unless it comes back every time.
  int duplicates = 0;
  sql::Session session(database, options.dry_run ? sql::Access::read : sql::Access::write);
  return session.run_with_retries(table.timeout, [&](sql::Connection& connection) {
    try {
      return Seeder(connection, table, options).run(stock);
    } catch (const sql::Error& error) {
      if (error.fault != sql::Fault::duplicate || ++duplicates < 3) throw;
      refuse(std::string("the table takes two of the SKUs for the same one: ") + error.what());
    }
  });
}

/// In the order of their SKUs, the rows are next to each other in the table's index.
std::vector<Line> checked_and_sorted(std::vector<Line> stock) {
  for (const auto& [sku, quantity] : stock) require_quantity(sku, quantity, 0);
  std::ranges::sort(stock, {}, &Line::sku);
  if (const auto repeat = std::ranges::adjacent_find(stock, {}, &Line::sku);
      repeat != stock.end()) {
    throw std::invalid_argument("SKU " + in_quotes(repeat->sku) + " is listed twice");
  }
  return stock;
}

/// The cache half of `seed`, and the report.
class Loader {
 public:
  Loader(Counter& counter, const SeedOptions& options) : counter_(counter), options_(options) {
    // Before SQL is touched, so that a cache that is down changes nothing.
    if (const Outcome reachable = counter.ping(); !reachable.applied()) throw_error(reachable);
  }

  /// `current` is what SQL holds for each item now: a sale may have begun since the commit.
  void load(std::span<const SeedItem> items, const Survey::Page& current) {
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
    const std::vector<StockResult> cells = counter_.peek_many(skus_of(items));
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
                             in_quotes(line.sku) + ": " + cause + ")");
    }
    ++report_.cells_loaded;
  }

  Counter& counter_;
  const SeedOptions& options_;
  SeedReport report_;
};

}  // namespace
}  // namespace detail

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
  const std::vector<Line> sorted = detail::checked_and_sorted(std::move(stock));
  detail::database_for(sql);
  detail::Loader loader(counter, options);
  detail::SeededRows rows = detail::seed_rows(sql, counter, sorted, options);
  if (!rows.held.empty()) return {.blocked_by_holds = std::move(rows.held)};

  std::optional<detail::Survey> survey;
  if (!options.dry_run) survey.emplace(sql);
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
  detail::Survey survey(sql);
  detail::Loader loader(counter, options);
  const auto visit = [&](const detail::Survey::Page& page) {
    std::vector<SeedItem> items;
    for (const StockLevel& level : page) {
      items.push_back({level.sku, SeedAction::kept, level.sql, level.sql});
    }
    loader.load(items, page);
  };
  survey.scan(only, visit, [&](const detail::StockRow& row) {
    loader.report({row.sku, SeedAction::skipped, row.quantity, row.quantity});
  });
  return loader.result();
}

}  // namespace stockcas
