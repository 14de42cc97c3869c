#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include <stockcas/table_options.hpp>

#include "core/dispatcher.hpp"
#include "core/outcomes.hpp"
#include "sql/connection.hpp"

namespace stockcas::sql {

/// Runs tasks one by one on a few connections, and keeps their deadlines. A task is repeated after
/// a transient Error, and never after a write that may have landed. Thread-safe.
class Pool {
 public:
  /// A task calls `before_write` ahead of any write. That throws if the caller has already been
  /// told "not applied". A task may outlive its call, so it must own all that it uses.
  using Task = std::function<StockResult(Connection&, const std::function<void()>& before_write)>;

  Pool(const Database& database, Access access, const TableOptions& options)
      : tasks_({.workers = options.connections,
                .max_pending = options.max_pending,
                .backoff = options.backoff,
                .log = options.log},
               [&database, access] {
                 return std::bind_front(serve, std::make_shared<Session>(database, access));
               }) {}

  /// Blocks.
  StockResult run(Task task, detail::Deadline deadline) {
    return detail::wait_for<StockResult>(
        [&](auto done) { tasks_.submit(next_key_++, std::move(task), deadline, done); });
  }

  /// The outcome of `query(Connection&)`, and what it returned: an empty value if it failed.
  template <class Query, class Value = std::invoke_result_t<Query, Connection&>>
  std::pair<Outcome, Value> read(Query query, detail::Deadline deadline) {
    const auto value = std::make_shared<Value>();
    const StockResult result = run(
        [query = std::move(query), value](Connection& connection, const auto&) {
          *value = query(connection);
          return StockResult(detail::applied());
        },
        deadline);
    return {result, result.applied() ? std::move(*value) : Value()};
  }

  [[nodiscard]] Stats stats() const { return tasks_.stats(); }

 private:
  // Each task has a key of its own, so every batch is one task.
  using Tasks = detail::Dispatcher<std::uint64_t, Task, StockResult>;

  static void serve(const std::shared_ptr<Session>& session, Tasks::Batches batches) {
    Tasks::Calls& batch = *batches.front();
    const Task task = batch[0];  // a copy: sealing may drop the call
    const auto before_write = [&batch] {
      batch.seal();
      if (batch.size() == 0) throw Error(Fault::race, "the call ran out of time");
    };
    StockResult result;
    const auto error =
        session->attempt([&](Connection& connection) { result = task(connection, before_write); });
    if (error && error->transient()) return batch.retry(error->outcome());
    if (batch.size() > 0) batch.answer(0, error ? StockResult(error->outcome()) : result);
  }

  std::atomic<std::uint64_t> next_key_{0};
  Tasks tasks_;
};

}  // namespace stockcas::sql
