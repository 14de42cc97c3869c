#include "inventory/src/probe_worker.hpp"

#include <algorithm>

namespace stockcas::detail {

void ProbeWorker::serve(Batch<SharedCommand, ProbeResult>& batch) {
  const std::vector<const Command*> orders = commands_of(batch);
  const std::vector<std::string> skus = skus_of(orders);
  std::vector<OrderSku> overdue;
  Books books;
  const auto error = session_.attempt([&](sql::Connection& connection) {
    overdue = ledger_.overdue(connection, skus);  // first: a hold released meanwhile shows as stock
    // The stock before the orders, or a retry could miss its own order and yet see its units gone.
    books = ledger_.read_stock(connection, skus, Lock::no);
    ledger_.read_orders(connection, orders, books);
  });
  if (error) return sql::report(*error, batch);

  const std::set<std::string_view> returning = healer_.release(overdue);
  // A full page of overdue holds may hide those of any other SKU, until it has been released.
  const bool backlog = overdue.size() >= max_commands && !returning.empty();
  auto answers = screen(books, orders);
  for (std::size_t i = 0; i < orders.size(); ++i) {
    if (answers[i] && answers[i]->reason == Reason::insufficient &&
        (backlog || returning.contains(answers[i]->sku))) {
      // Not sold out yet. It waits for the units in a lane where it delays no other probe.
      batch.key().empty() ? batch.move(i, "waiting") : batch.postpone(std::chrono::milliseconds(5));
      continue;
    }
    ProbeResult result(applied());
    for (const Line& line : orders[i]->lines) {
      const auto row = books.stock.find(line.sku);
      if (row != books.stock.end()) result.stock.push_back({line.sku, row->second});
    }
    result.answer = std::move(answers[i]);
    if (result.answer && result.answer->reason == Reason::closed) {
      const auto closes = books.rules.at(result.answer->sku).closes;
      result.just_closed = closes > books.now - ledger_.database().io_timeout();
    }
    batch.answer(i, std::move(result));
  }
}

}  // namespace stockcas::detail
