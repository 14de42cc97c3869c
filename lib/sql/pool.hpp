#pragma once

#include <functional>
#include <memory>

#include "core/task_runner.hpp"
#include "sql/session.hpp"

namespace stockcas::sql {

/// Runs tasks one by one on a few connections, and keeps their deadlines. A task is repeated after
/// a transient Error, and never after a write that may have landed. Thread-safe.
class Pool {
 public:
  /// A task calls `before_write` ahead of any write. That throws if the caller has already been
  /// told "not applied". A task may outlive its call, so it must own all that it uses.
  using Task = std::function<StockResult(Connection&, const std::function<void()>& before_write)>;

  Pool(const Database& database, Access access, detail::DispatcherOptions options);

  /// Blocks.
  StockResult run(Task task, detail::Deadline deadline);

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

  template <class Query>
  auto read_or_throw(Query query, detail::Deadline deadline) {
    auto [outcome, value] = read(std::move(query), deadline);
    if (!outcome.applied()) detail::throw_error(outcome);
    return std::move(value);
  }

  [[nodiscard]] Stats stats() const { return tasks_.stats(); }

 private:
  using Runner = detail::TaskRunner<Session, StockResult>;

  Runner tasks_;
};

}  // namespace stockcas::sql
