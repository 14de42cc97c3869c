#include "admin/src/seed_rows.hpp"

#include <filesystem>
#include <set>

#include <stockcas/schema.hpp>

#include "admin/src/survey.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/require.hpp"

namespace stockcas::detail {
namespace {

[[noreturn]] void refuse(const std::string& message) {
  throw sql::Error(sql::Fault::rejected, message);
}

/// One try at the transaction.
class Seeder {
 public:
  Seeder(sql::Connection& connection, const TableOptions& table, const SeedOptions& options)
      : connection_(connection),
        options_(options),
        rows_(connection, table),
        tables_(connection.dialect(), table.table_prefix),
        name_("table " + in_quotes(rows_.name())),
        own_table_(!table.table.empty()),
        has_ledger_(options.overwrite && read_layout_if_related(connection, table).version > 0) {}

  SeededRows run(std::span<const Line> stock) && {
    if (!options_.dry_run) connection_.run(connection_.begin());
    result_.changes.reserve(stock.size());
    in_pages(stock, [this](std::span<const Line> page) { seed(page); });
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
    std::vector<std::string> skus;
    for (const Line& line : page) skus.push_back(line.sku);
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

    std::vector<sql::Statement> writes;
    if (has_ledger_ && !overwritten.empty()) record(writes, overwritten, existing, skus);
    if (options_.dry_run || !result_.held.empty()) return;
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

  /// Notes the SKUs that have holds. Where a SKU has a history, the overwrite becomes part of it.
  void record(std::vector<sql::Statement>& writes, std::span<const Line> overwritten,
              const StringMap<std::optional<Quantity>>& before, std::span<const std::string> skus) {
    sql::Statement holds{"SELECT DISTINCT m.sku FROM " + tables_.orders + " o JOIN " +
                         tables_.movements + " m ON m.order_id = o.id"};
    holds.append(" WHERE o.expires_at IS NOT NULL AND m.sku IN ").append_list(skus);
    for (const sql::Row& row : connection_.run(holds).rows) result_.held.push_back(row.text(0));

    sql::Statement moved{"SELECT DISTINCT sku, "};
    moved.append(connection_.dialect().clock).append(" FROM " + tables_.movements);
    std::vector<std::vector<sql::Value>> movements;
    for (const sql::Row& row :
         connection_.run(moved.append(" WHERE sku IN ").append_list(skus)).rows) {
      const auto line = std::ranges::find(overwritten, row.text(0), &Line::sku);
      if (line == overwritten.end()) continue;
      const Quantity delta = line->quantity - before.at(line->sku).value_or(0);
      if (delta == 0) continue;
      movements.push_back({line->sku, "seed", sql::Null(), sql::Null(), delta, line->quantity,
                           sql::or_null(row.number(1))});
    }
    sql::insert(writes, tables_.movements + std::string(OrderTables::movement_columns), movements);
  }

  sql::Connection& connection_;
  const SeedOptions& options_;
  const StockRows rows_;
  const OrderTables tables_;
  const std::string name_;
  const bool own_table_;
  const bool has_ledger_;
  SeededRows result_;
};

bool has_stock_table(const sql::Database& database, const TableOptions& table) {
  std::error_code unreadable;
  if (&database.dialect() == &sql::sqlite_dialect &&
      !std::filesystem::exists(table.database, unreadable)) {
    return false;
  }
  return sql::Session(database, sql::Access::read).insist(table.timeout, [&](auto& connection) {
    if (table.table.empty()) read_layout(connection, table);  // refuses a later schema
    return !describe(connection, stock_table_name(table)).empty();
  });
}

}  // namespace

SeededRows seed_rows(const TableOptions& table, std::span<const Line> stock,
                     const SeedOptions& options) {
  const sql::Database database = database_for(table);
  if (table.table.empty() && !has_stock_table(database, table)) {
    if (options.dry_run) return {std::vector<RowChange>(stock.size()), {}};
    init(table);
  }
  if (!options.dry_run && !table.table.empty() && &database.dialect() == &sql::sqlite_dialect) {
    // Opening the file for writing switches it to WAL, which a seed that is refused must not do.
    seed_rows(table, stock,
              {.overwrite = options.overwrite, .create = options.create, .dry_run = true});
  }

  // A duplicate key is a race with another seed, unless it comes back every time.
  int duplicates = 0;
  sql::Session session(database, options.dry_run ? sql::Access::read : sql::Access::write);
  return session.insist(table.timeout, [&](sql::Connection& connection) {
    try {
      return Seeder(connection, table, options).run(stock);
    } catch (const sql::Error& error) {
      if (error.fault != sql::Fault::duplicate || ++duplicates < 3) throw;
      refuse(std::string("the table takes two of the SKUs for the same one: ") + error.what());
    }
  });
}

}  // namespace stockcas::detail
