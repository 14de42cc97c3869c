#include "faults/own_sql.hpp"

#include <thread>

namespace faults {
namespace {

using namespace std::chrono_literals;

/// REQUIRES: `text` needs no escaping.
std::string literal(const std::string& text) { return "'" + text + "'"; }

}  // namespace

Answer OwnSql::sell(const Request& request) {
  return transact([&] {
    const std::string row = "INTO shop_orders (id, created_at) VALUES (" + literal(request.order) +
                            ", " + std::to_string(tick(1ms)) + ")";
    const std::string insert = location_.starts_with("mysql://")
                                   ? "INSERT IGNORE " + row
                                   : "INSERT " + row + " ON CONFLICT DO NOTHING";
    if (client_->run(insert).changed == 0) return Answer{"not_applied", "duplicate"};
    return move_stock(gate_books, request, -1);
  });
}

Answer OwnSql::adjust(const Books& books, const Request& request) {
  return transact([&] { return move_stock(books, request, 1); });
}

Answer OwnSql::pay(const std::string& order, const std::vector<std::string>& confirm_sql) {
  return transact([&] {
    client_->run("INSERT INTO shop_payments (order_id) VALUES (" + literal(order) + ")");
    for (const std::string& statement : confirm_sql) {
      const bool changed = client_->run(statement, order.c_str()).changed > 0;
      if (!changed && &statement == &confirm_sql.front()) return Answer{"not_applied", "not_live"};
    }
    return Answer{"applied", "none"};
  });
}

// The clock is read once the row is locked, as the library does for its own movements.
Answer OwnSql::move_stock(const Books& books, const Request& request, int sign) {
  for (const auto& [sku, units] : request.cart) {
    const std::string delta = "(" + std::to_string(sign * units) + ")";
    const std::string row = " WHERE sku = " + literal(sku);
    const std::string update = "UPDATE " + std::string(books.stock) +
                               " SET available = available + " + delta + row + " AND available + " +
                               delta + " >= 0";
    if (client_->run(update).changed == 0) return {"not_applied", "insufficient", false, sku};
    client_->run("INSERT INTO " + std::string(books.journal) + " (" + journal_columns +
                 ") SELECT sku, " + literal(request.action) + ", " + literal(request.order) + ", " +
                 literal(request.adjustment) + ", " + delta + ", available, " +
                 std::to_string(tick(1ms)) + " FROM " + books.stock + row);
  }
  return {"applied", "none"};
}

Answer OwnSql::transact(const std::function<Answer()>& work) {
  Answer if_it_fails{"not_applied", "rolled_back"};
  try {
    if (!client_) client_ = Client::connect(location_);
    client_->run(location_.find("://") == std::string::npos ? "BEGIN IMMEDIATE" : "BEGIN");
    Answer answer = work();
    if (answer.applied() && dice_.percent(3))
      std::this_thread::sleep_for(dice_.milliseconds(1, 50));
    if (answer.applied() && dice_.percent(3)) answer = if_it_fails;
    if (!answer.applied()) {
      client_->run("ROLLBACK");
      return answer;
    }
    if_it_fails = {"in_doubt", "no_reply"};
    client_->run("COMMIT");
    return dice_.percent(3) ? if_it_fails : answer;
  } catch (const Client::Error&) {
    client_.reset();
    std::this_thread::sleep_for(20ms);
    return if_it_fails;
  }
}

}  // namespace faults
