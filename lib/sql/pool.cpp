#include "sql/pool.hpp"

namespace stockcas::sql {

Pool::Pool(const Database& database, Access access, detail::DispatcherOptions options)
    : tasks_(std::move(options), [&database, access] { return Session(database, access); }) {}

StockResult Pool::run(Task task, detail::Deadline deadline) {
  auto attempt = [task = std::move(task)](Session& session,
                                          const Runner::MayWrite& may_write) -> Runner::Step {
    const auto before_write = [&] {
      if (!may_write()) throw Error(Fault::race, "the call ran out of time");
    };
    StockResult result;
    const auto error =
        session.attempt([&](Connection& connection) { result = task(connection, before_write); });
    if (!error) return result;
    if (error->transient()) return detail::TryAgain{error->outcome()};
    return StockResult(error->outcome());
  };
  return detail::wait_for<StockResult>(
      [&](auto done) { tasks_.submit(std::move(attempt), deadline, done); });
}

}  // namespace stockcas::sql
