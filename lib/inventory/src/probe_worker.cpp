#include "inventory/src/probe_worker.hpp"

#include <algorithm>

#include "core/src/outcomes.hpp"

namespace stockcas::detail {

void ProbeWorker::serve(Batch<SharedCommand, ProbeResult>& batch) {
  const std::vector<const Command*> orders = commands_of(batch);
  const std::vector<std::string> skus = skus_of(orders);
  std::vector<OrderSku> overdue;
  Books books;
  const auto error = session_.attempt([&](sql::Connection& connection) {
    // The holds first: one that is released meanwhile shows as stock.
    overdue = ledger_.overdue_on_each(connection, skus);
    // The stock before the orders, or a retry could miss its own order and yet see its units gone.
    books = ledger_.read(connection, orders, skus, ledger_.stock(connection, skus));
  });
  if (error) return sql::report(*error, batch);

  const std::set<std::string_view> returning = healer_.release(overdue);
  auto answers = screen(books, orders);
  for (std::size_t i = 0; i < orders.size(); ++i) {
    if (answers[i] && answers[i]->reason == Reason::insufficient &&
        returning.contains(answers[i]->sku)) {
      // Not sold out after all. It waits for the units in a lane where it delays no other probe.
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
