#pragma once

#include <atomic>
#include <variant>

#include "core/dispatcher.hpp"

namespace stockcas::detail {

/// What a task returns to be run again after a back-off, if its deadline allows.
struct TryAgain {
  Outcome failure;
};

/// Runs unrelated tasks, oldest first, on threads that each own a `Resource` such as a connection.
/// Deadlines, refusals and failures are as in Dispatcher. Thread-safe.
template <class Resource, class Result>
class TaskRunner {
 public:
  /// A task must call this before it writes, and stop if it returns false: the caller has already
  /// been told "not applied".
  using MayWrite = std::function<bool()>;
  using Step = std::variant<Result, TryAgain>;
  /// It may outlive its call, so it must own all that it uses.
  using Task = std::function<Step(Resource&, const MayWrite&)>;

  TaskRunner(DispatcherOptions options, std::function<Resource()> make_resource)
      : tasks_(std::move(options),
               [make = std::move(make_resource)] { return std::make_unique<Worker>(make); }) {}

  template <class Function>
  void submit(Function function, Deadline deadline, std::function<void(Result)> done) {
    std::shared_ptr<const Task> task;
    if (!try_to_allocate([&] { task = std::make_shared<Task>(std::move(function)); })) {
      return refuse(out_of_memory(), std::move(done));
    }
    tasks_.submit(next_key_++, std::move(task), deadline, std::move(done));
  }

  void refuse(const Outcome& outcome, std::function<void(Result)> done) {
    tasks_.count(outcome);
    tasks_.answer_inline(Result(outcome), std::move(done));
  }

  [[nodiscard]] Stats stats() const { return tasks_.stats(); }

 private:
  // Each task has a key of its own, so every batch is one task.
  using Tasks = Dispatcher<std::uint64_t, std::shared_ptr<const Task>, Result>;

  struct Worker final : Tasks::Worker {
    explicit Worker(const std::function<Resource()>& make) : resource(make()) {}

    void serve(typename Tasks::Calls& batch) override {
      const std::shared_ptr<const Task> task = batch[0];  // a copy: sealing may drop the call
      Step step = (*task)(resource, [&batch] {
        batch.seal();
        return batch.size() > 0;
      });
      if (const auto* again = std::get_if<TryAgain>(&step)) return batch.retry(again->failure);
      if (batch.size() > 0) batch.answer(0, std::get<Result>(std::move(step)));
    }

    Resource resource;
  };

  std::atomic<std::uint64_t> next_key_{0};
  Tasks tasks_;
};

}  // namespace stockcas::detail
