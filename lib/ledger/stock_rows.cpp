#include "ledger/stock_rows.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "ledger/layout.hpp"

namespace stockcas::detail {

const Column& find_column(const std::vector<Column>& columns, const std::string& name,
                          const std::string& table) {
  auto found = std::ranges::find(columns, name, &Column::name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, lower_case(name),
                              [](const Column& column) { return lower_case(column.name); });
  }
  std::string names;
  for (const Column& column : columns) names += (names.empty() ? "" : ", ") + column.name;
  require_option(found != columns.end(),
                 table + " has no column " + in_quotes(name) + "; it has " + names);
  return *found;
}

std::vector<Column> describe(sql::Connection& connection, const std::string& table) {
  sql::Statement query{std::string(connection.dialect().describe)};
  for (auto pairs = std::ranges::count(query.text, '?') / 2; pairs > 0; --pairs) {
    query.append("", {schema_of(table), bare_prefix(table)});
  }
  std::vector<Column> columns;
  for (const sql::Row& row : connection.run(query).rows) {
    columns.push_back({.name = row.text(0),
                       .integer = row.text(1) == "integer",
                       .numeric = row.text(1) == "integer" || row.text(1) == "number",
                       .binary = row.text(1) == "binary",
                       .unique = row.number(2) > 0,
                       .transactional = row.number(3) > 0,
                       .type_id = row.number(4)});
  }
  return columns;
}

std::string lock_clause(const sql::Dialect& dialect, Lock lock) {
  if (lock == Lock::no || dialect.for_update.empty()) return {};
  return std::string(dialect.for_update) + (lock == Lock::if_free ? " SKIP LOCKED" : "");
}

std::optional<sql::Error> read_or_halve(sql::Session& session, Skus keys,
                                        const std::function<void(sql::Connection&, Skus)>& read) {
  const auto attempt = [&](Skus some) {
    return session.attempt([&](auto& db) { read(db, some); });
  };
  std::optional<sql::Error> error = attempt(keys);
  if (error && error->fault == sql::Fault::lost) error = attempt(keys);  // on a new connection
  if (!error || error->fault != sql::Fault::rejected) return error;
  error = attempt({});  // is a key to blame?
  if (error || keys.size() <= 1) return error;
  error = read_or_halve(session, keys.first(keys.size() / 2), read);
  return error ? error : read_or_halve(session, keys.subspan(keys.size() / 2), read);
}

StockRows::StockRows(sql::Connection& connection, const TableOptions& options)
    : dialect_(&connection.dialect()),
      table_(dialect_->qualified(stock_table_name(options))),
      own_table_(!options.table.empty()) {
  const std::string table = "table " + in_quotes(stock_table_name(options));
  const std::vector<Column> columns = describe(connection, stock_table_name(options));
  require_option(
      !columns.empty(),
      "there is no " + table + (options.table.empty() ? "; run `stockctl init` or `seed`" : ""));

  // A prepared statement is tied to its columns' types, and a pooler shares statements by their
  // text for as long as its connections last. So after an ALTER, the text has to be another.
  const auto name_type = [&](const Column& column) {
    if (column.type_id) table_ += " /* " + std::to_string(*column.type_id) + " */";
  };
  const auto number_column = [&](const std::string& name) {
    const Column& column = find_column(columns, name, table);
    require_option(column.numeric,
                   "column " + in_quotes(name) + " of " + table + " is not an exact number");
    name_type(column);
    return dialect_->quoted(column.name);
  };
  const Column& sku = find_column(columns, options.sku_column, table);
  sku_ = dialect_->quoted(sku.name);
  name_type(sku);
  integer_key_ = sku.integer;
  key_placeholder_ = sku.integer ? dialect_->integer : "?";
  // "+ 0" drops the zeros that MySQL's ZEROFILL shows.
  sku_bytes_ = sku.binary ? sku_ : dialect_->bytes_of(sku.integer ? sku_ + " + 0" : sku_);
  quantity_ = number_column(options.quantity_column);
  if (const std::string name = version_column_name(options); !name.empty()) {
    version_ = number_column(name);
  }
  require_option(sku_ != quantity_ && sku_ != version_ && quantity_ != version_,
                 "the SKU, quantity and version must be three different columns");
  require_option(sku.unique, table + " needs a unique key on " + in_quotes(sku.name) + " alone");
  require_option(sku.transactional, table + " has no transactions; convert it to InnoDB");

  select_ = "SELECT " + sku_bytes_ + ", " + quantity_ + ", " + (has_version() ? version_ : "0") +
            " FROM " + table_ + " s WHERE " + sku_;
  const std::string bump = version_ + " = COALESCE(" + version_ + ", 0) + 1, ";
  update_ = "UPDATE " + table_ + " SET " + (has_version() ? bump : "") + quantity_ + " = ";
}

sql::Value StockRows::key(const std::string& sku) const {
  if (!integer_key_) return sku;
  const auto number = parse_number<std::int64_t>(sku);
  return number && std::to_string(*number) == sku ? sql::Value(*number) : sql::Value();
}

sql::Statement StockRows::key_in(Skus skus) const {
  if (skus.size() == 1) return {" = " + key_placeholder_, {key(skus.front())}};
  std::vector<sql::Value> keys;
  for (const std::string& sku : skus) keys.push_back(key(sku));
  return sql::in(*dialect_, std::move(keys), integer_key_ ? sql::Type::integer : sql::Type::column);
}

sql::Statement StockRows::select(Skus skus, Lock lock) const {
  sql::Statement query = sql::Statement{select_}.add(key_in(skus));
  // All transactions take their locks in one order, so they cannot deadlock.
  if (lock != Lock::no && skus.size() > 1) query.append(" ORDER BY s." + sku_);
  return query.append(lock_clause(*dialect_, lock));
}

sql::Statement StockRows::units_of(const std::string& sku) const {
  return {"(SELECT CAST(FLOOR(" + quantity_ + ") AS SIGNED) FROM " + table_ + " WHERE " + sku_ +
              " = ? AND " + sku_bytes_ + " = ?)",
          {key(sku), sku}};
}

sql::Statement StockRows::page(const std::optional<std::string>& after) const {
  sql::Statement query{select_ + " IS NOT NULL"};
  if (after) query = {select_ + " > " + key_placeholder_, {key(*after)}};
  return query.append(" ORDER BY s." + sku_ + " LIMIT " + std::to_string(page_size));
}

StockRow StockRows::parse(const sql::Row& row) {
  return {row.text(0), row.number(1), row.number(2).value_or(0)};
}

StringMap<StockRow> StockRows::read(sql::Connection& connection, Skus skus, Lock lock) const {
  StringMap<StockRow> rows;
  for (const sql::Row& row : connection.run(select(skus, lock)).rows)
    rows[row.text(0)] = parse(row);
  return rows;
}

sql::Statement StockRows::take(const Line& line, std::optional<std::int64_t> version) const {
  const std::string integer(dialect_->integer);
  sql::Statement update{update_ + quantity_ + " - " + integer, {line.quantity}, true};
  update.append(" WHERE " + sku_ + " = " + key_placeholder_, {key(line.sku)});
  update.append(" AND " + sku_bytes_ + " = ?", {line.sku});
  // "+ 0", because SQLite would compare a quantity that was stored as text by its letters.
  update.append(" AND " + quantity_ + " + 0 >= " + integer, {line.quantity});
  if (version) update.append(" AND COALESCE(" + version_ + ", 0) + 0 = " + integer, {*version});
  return update;
}

sql::Statement StockRows::update(std::span<const Line> lines, const std::string& base) const {
  sql::Statement update{update_ + base};
  if (lines.size() == 1) {
    update.append(dialect_->integer, {lines.front().quantity});
  } else if (dialect_->arrays) {
    // A JSON object is built once, and spares each row a search of the whole list.
    std::vector<sql::Value> pairs;
    for (const auto& [sku, quantity] : lines) pairs.insert(pairs.end(), {sku, quantity});
    update.append("CAST((SELECT jsonb_object(").add(sql::array(pairs, sql::Type::text));
    update.append(")) ->> " + sku_bytes_ + " AS BIGINT)");
  } else {
    update.append("CASE " + sku_);
    for (const auto& [sku, quantity] : lines) update.append(" WHEN ? THEN ?", {key(sku), quantity});
    update.append(" END");
  }
  return update.append(" WHERE " + sku_).add(key_in(skus_of(lines)));
}

void StockRows::update(sql::Script& statements, std::span<const Line> lines,
                       const std::string& base) const {
  const auto add_statement = [&](std::span<const Line> some) {
    statements.push_back(update(some, base));
    // A trigger on a user's table can skip a row, except on MySQL.
    if (own_table_ && dialect_ != &sql::mysql_dialect) statements.back().must_change = some.size();
  };
  in_pages(lines, add_statement, 100);  // each row searches the whole CASE
}

sql::Statement StockRows::add_returning(std::span<const Line> deltas) const {
  sql::Statement add = update(deltas, quantity_ + " + ");
  std::string units = quantity_;
  if (own_table_) {
    add.append(" AND " + sku_bytes_).add(sql::in(*dialect_, skus_of(deltas)));
    units = "CAST(TRUNC(CAST(" + quantity_ + " AS NUMERIC)) AS BIGINT)";
  }
  return add.append(" RETURNING " + sku_bytes_ + " AS sku, " + units + " AS units");
}

void StockRows::insert(sql::Script& statements, std::span<const Line> stock) const {
  sql::Rows rows;
  for (const auto& [sku, quantity] : stock) {
    rows.push_back({key(sku), quantity});
    if (has_version()) rows.back().emplace_back(std::int64_t{0});
  }
  const std::string columns = sku_ + ", " + quantity_ + (has_version() ? ", " + version_ : "");
  sql::insert(statements, table_ + " (" + columns + ")", rows);
}

}  // namespace stockcas::detail
