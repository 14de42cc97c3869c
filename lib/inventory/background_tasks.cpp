#include "inventory/background_tasks.hpp"

#include "core/outcomes.hpp"

namespace stockcas::detail {

class BackgroundTasks::Worker final : public Dispatcher<int, Task, Outcome>::Worker {
 public:
  Worker(const sql::Database& database, const std::atomic<bool>& stopping)
      : session_(database, sql::Access::read), stopping_(stopping) {}

  void serve(Batch<int, Task, Outcome>& batch) override {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (Clock::now() >= batch[i].due) {
        if (batch[i].work) batch[i].work(session_);
        batch.answer(i, applied());
      } else if (stopping_) {
        batch.answer(i, refused(Reason::shutting_down));
      } else {
        batch.postpone(std::chrono::milliseconds(25));
      }
    }
  }

 private:
  sql::Session session_;
  const std::atomic<bool>& stopping_;
};

BackgroundTasks::BackgroundTasks(const sql::Database& database)
    : queue_({}, [this, &database] { return std::make_unique<Worker>(database, stopping_); }) {}

void BackgroundTasks::add(Clock::duration delay, Work work, std::function<void(bool)> then) {
  const Deadline due = Clock::now() + delay;
  queue_.submit(0, {due, std::move(work)}, due + limits::timeout,
                [then = std::move(then)](const Outcome& outcome) { then(outcome.applied()); });
}

void BackgroundTasks::stop() {
  stopping_ = true;
  queue_.stop();
}

}  // namespace stockcas::detail
