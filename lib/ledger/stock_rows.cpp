#include "ledger/stock_rows.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "ledger/layout.hpp"

namespace stockcas::detail {
namespace {

void require(bool ok, const std::string& message) {
  if (!ok) throw sql::Error(sql::Fault::misconfigured, message);
}

}  // namespace

const Column& find_column(const std::vector<Column>& columns, const std::string& name,
                          const std::string& table) {
  auto found = std::ranges::find(columns, name, &Column::name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, lower_case(name),
                              [](const Column& column) { return lower_case(column.name); });
  }
  std::string names;
  for (const Column& column : columns) names += (names.empty() ? "" : ", ") + column.name;
  require(found != columns.end(),
          table + " has no column " + in_quotes(name) + "; it has " + names);
  return *found;
}

std::vector<Column> describe(sql::Connection& connection, std::string_view table) {
  const std::size_t dot = table.find('.');
  const sql::Value schema = dot == table.npos ? sql::Value() : std::string(table.substr(0, dot));
  const std::string name(dot == table.npos ? table : table.substr(dot + 1));
  sql::Statement query{std::string(connection.dialect().describe)};
  for (auto pairs = std::ranges::count(query.text, '?') / 2; pairs > 0; --pairs) {
    query.append("", {schema, name});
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

StockRows::StockRows(sql::Connection& connection, const TableOptions& options)
    : dialect_(&connection.dialect()),
      name_(stock_table_name(options)),
      table_(dialect_->qualified(name_)),
      own_table_(!options.table.empty()) {
  const std::string table = "table " + in_quotes(name_);
  const std::vector<Column> columns = describe(connection, name_);
  require(!columns.empty(), "there is no " + table +
                                (options.table.empty() ? "; run `stockctl init` or `seed`" : ""));

  // A prepared statement is tied to its columns' types, and a pooler shares statements by their
  // text for as long as its connections last. So after an ALTER, the text has to be another.
  const auto name_type = [&](const Column& column) {
    if (column.type_id) table_ += " /* " + std::to_string(*column.type_id) + " */";
  };
  const auto number_column = [&](const std::string& name) {
    const Column& column = find_column(columns, name, table);
    require(column.numeric,
            "column " + in_quotes(name) + " of " + table + " is not an exact number");
    name_type(column);
    return dialect_->quoted(column.name);
  };
  const Column& sku = find_column(columns, options.sku_column, table);
  sku_ = dialect_->quoted(sku.name);
  name_type(sku);
  integer_key_ = sku.integer;
  binary_key_ = sku.binary;
  quantity_ = number_column(options.quantity_column);
  if (const std::string name = version_column_name(options); !name.empty()) {
    version_ = number_column(name);
  }
  require(sku_ != quantity_ && sku_ != version_ && quantity_ != version_,
          "the SKU, quantity and version must be three different columns");
  require(sku.unique, table + " needs a unique key on " + in_quotes(sku.name) + " alone");
  require(sku.transactional, table + " has no transactions; convert it to InnoDB");
}

bool StockRows::can_hold(std::string_view sku) const {
  if (!integer_key_) return true;
  const auto number = parse_number<std::int64_t>(sku);
  return number && std::to_string(*number) == sku;
}

sql::Value StockRows::key(const std::string& sku) const {
  if (!can_hold(sku)) return {};  // NULL matches nothing
  return integer_key_ ? sql::or_null(parse_number<std::int64_t>(sku)) : sql::Value(sku);
}

sql::Statement StockRows::key_in(std::span<const std::string> skus) const {
  if (skus.size() == 1) return sql::Statement{" = "}.append(key_placeholder(), {key(skus.front())});
  std::vector<sql::Value> keys;
  for (const std::string& sku : skus) keys.push_back(key(sku));
  return sql::in(*dialect_, std::move(keys), integer_key_ ? sql::Type::integer : sql::Type::column);
}

std::string_view StockRows::key_placeholder() const {
  return integer_key_ ? dialect_->integer : "?";
}

std::string StockRows::bytes_of_key(const std::string& column) const {
  // "+ 0" drops the zeros that MySQL's ZEROFILL shows.
  return binary_key_ ? column : dialect_->bytes_of(integer_key_ ? column + " + 0" : column);
}

std::string StockRows::sku_bytes() const { return bytes_of_key("s." + sku_); }

sql::Statement StockRows::select_from(std::string_view more_columns) const {
  return {"SELECT " + sku_bytes() + ", s." + quantity_ + ", " +
          (has_version() ? "s." + version_ : "0") + std::string(more_columns) + " FROM " + table_ +
          " s WHERE s." + sku_};
}

sql::Statement StockRows::select(std::span<const std::string> skus, Lock lock,
                                 std::string_view more_columns) const {
  sql::Statement query = select_from(more_columns);
  query.add(key_in(skus));
  // All transactions take their locks in one order, so they cannot deadlock.
  if (lock != Lock::no && skus.size() > 1) query.append(" ORDER BY s." + sku_);
  if (lock != Lock::no) query.append(dialect_->for_update);
  if (lock == Lock::if_free && !dialect_->for_update.empty()) query.append(" SKIP LOCKED");
  return query;
}

sql::Statement StockRows::units_of(const std::string& sku) const {
  return {"(SELECT CAST(FLOOR(" + quantity_ + ") AS SIGNED) FROM " + table_ + " WHERE " + sku_ +
              " = ? AND " + bytes_of_key(sku_) + " = ?)",
          {key(sku), sku}};
}

sql::Statement StockRows::page(const std::optional<std::string>& after, std::size_t size) const {
  sql::Statement query = select_from({});
  if (after) {
    query.append(" > ").append(key_placeholder(), {key(*after)});
  } else {
    query.append(" IS NOT NULL");
  }
  return query.append(" ORDER BY s." + sku_ + " LIMIT " + std::to_string(size));
}

StockRow StockRows::parse(const sql::Row& row) {
  return {row.text(0), row.number(1), row.number(2).value_or(0)};
}

std::optional<StockRow> StockRows::find(const sql::Result& result, std::string_view sku) {
  for (const sql::Row& row : result.rows) {
    if (row.text(0) == sku) return parse(row);
  }
  return std::nullopt;
}

sql::Statement StockRows::update_head() const {
  const std::string bump = version_ + " = COALESCE(" + version_ + ", 0) + 1, ";
  return {"UPDATE " + table_ + " SET " + (has_version() ? bump : "") + quantity_ + " = "};
}

sql::Statement StockRows::take(const Line& line, std::optional<std::int64_t> version) const {
  const std::string_view integer = dialect_->integer;
  sql::Statement update = update_head();
  update.append(quantity_ + " - ").append(integer, {line.quantity});
  update.append(" WHERE " + sku_ + " = ").append(key_placeholder(), {key(line.sku)});
  update.append(" AND " + bytes_of_key(sku_) + " = ?", {line.sku});
  // "+ 0", because SQLite would compare a quantity that was stored as text by its letters.
  update.append(" AND " + quantity_ + " + 0 >= ").append(integer, {line.quantity});
  if (version)
    update.append(" AND COALESCE(" + version_ + ", 0) + 0 = ").append(integer, {*version});
  update.commits = true;
  return update;
}

sql::Statement StockRows::update(std::span<const Line> lines, const std::string& base) const {
  std::vector<std::string> skus;
  std::vector<sql::Value> quantities;
  for (const Line& line : lines) {
    skus.push_back(line.sku);
    quantities.emplace_back(line.quantity);
  }
  sql::Statement update = update_head();
  update.append(base);
  if (skus.size() == 1) {
    update.append(dialect_->integer, {quantities.front()});
  } else if (dialect_->arrays) {
    update.append("(").add(sql::array(quantities, sql::Type::integer)).append(")[");
    update.add(sql::position(skus, bytes_of_key(sku_))).append("]");
  } else {
    update.append("CASE " + sku_);
    for (std::size_t i = 0; i < skus.size(); ++i) {
      update.append(" WHEN ? THEN ?", {key(skus[i]), quantities[i]});
    }
    update.append(" END");
  }
  return update.append(" WHERE " + sku_).add(key_in(skus));
}

void StockRows::update(std::vector<sql::Statement>& statements, std::span<const Line> lines,
                       const std::string& base) const {
  constexpr std::size_t rows_per_statement = 100;  // each row searches the whole list
  while (!lines.empty()) {
    const auto some = lines.first(std::min(rows_per_statement, lines.size()));
    lines = lines.subspan(some.size());
    statements.push_back(update(some, base));
    // A trigger on a user's table can skip a row, except on MySQL.
    if (own_table_ && dialect_ != &sql::mysql_dialect) statements.back().must_change = some.size();
  }
}

sql::Statement StockRows::add_returning(std::span<const Line> deltas) const {
  sql::Statement add = update(deltas, quantity_ + " + ");
  std::string units = quantity_;
  if (own_table_) {
    std::vector<std::string> skus;
    for (const Line& line : deltas) skus.push_back(line.sku);
    add.append(" AND " + bytes_of_key(sku_)).add(sql::in(*dialect_, skus));
    units = "CAST(TRUNC(CAST(" + quantity_ + " AS NUMERIC)) AS BIGINT)";
  }
  return add.append(" RETURNING " + bytes_of_key(sku_) + " AS sku, " + units + " AS units");
}

void StockRows::add(std::vector<sql::Statement>& statements, std::span<const Line> deltas) const {
  update(statements, deltas, quantity_ + " + ");
}

void StockRows::overwrite(std::vector<sql::Statement>& statements,
                          std::span<const Line> stock) const {
  update(statements, stock, "");
}

void StockRows::insert(std::vector<sql::Statement>& statements, std::span<const Line> stock) const {
  std::vector<std::vector<sql::Value>> rows;
  for (const auto& [sku, quantity] : stock) {
    rows.push_back({key(sku), quantity});
    if (has_version()) rows.back().emplace_back(std::int64_t{0});
  }
  const std::string columns = sku_ + ", " + quantity_ + (has_version() ? ", " + version_ : "");
  sql::insert(statements, table_ + " (" + columns + ")", rows);
}

}  // namespace stockcas::detail
