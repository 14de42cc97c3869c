#include "sql/src/pool.hpp"

#include "core/src/clock.hpp"
#include "sql/src/session.hpp"

namespace stockcas::sql {
namespace {

class TaskWorker final : public detail::Batcher<Pool::Task, StockResult>::Worker {
 public:
  TaskWorker(const Database& database, Access access) : session_(database, access) {}

  void serve(detail::Batch<Pool::Task, StockResult>& batch) override {
    const Pool::Task task = batch[0];  // a copy: sealing may drop the call
    const auto before_write = [&] {
      batch.seal();
      if (batch.size() == 0) throw Error(Fault::race, "the call ran out of time");
    };
    const auto error = session_.attempt([&](Connection& connection) {
      StockResult result = task(connection, before_write);
      batch.answer(0, std::move(result));
    });
    if (error) report(*error, batch);
  }

 private:
  Session session_;
};

}  // namespace

Pool::Pool(const Database& database, Access access, detail::BatcherOptions options)
    : tasks_(std::move(options),
             [&database, access] { return std::make_unique<TaskWorker>(database, access); }) {}

StockResult Pool::run(Task task, detail::Deadline deadline) {
  // A lane of its own for each task: they share nothing but the connections.
  return detail::wait_for<StockResult>([&](auto done) {
    tasks_.submit(std::to_string(next_lane_++), std::move(task), deadline, done);
  });
}

}  // namespace stockcas::sql
