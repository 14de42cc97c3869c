#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "core/src/backoff.hpp"
#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "sql/src/connection.hpp"

namespace stockcas::sql {

/// One thread's connection: opened when first needed, cleaned up after an error, and replaced when
/// it breaks.
class Session {
 public:
  Session(const Database& database, Access access) : database_(database), access_(access) {}

  /// Runs `work(Connection&)` once. If that fails, no transaction is left open.
  template <class Work>
  std::optional<Error> attempt(Work&& work) {
    try {
      // Checked first, because a write to a dead socket would needlessly be in doubt.
      if (!connection_ || connection_->stale()) connection_ = connect(database_, access_);
      std::forward<Work>(work)(*connection_);
      return std::nullopt;
    } catch (const Error& error) {
      recover(error.fault);
      return error;
    }
  }

  /// Returns what `work` does, repeating it after transient errors for up to `patience`. Throws a
  /// stockcas::Error.
  template <class Work>
  auto insist(std::chrono::milliseconds patience, Work work) {
    std::optional<std::invoke_result_t<Work, Connection&>> value;
    const detail::Deadline deadline = detail::Clock::now() + patience;
    while (const auto error = attempt([&](Connection& connection) { value = work(connection); })) {
      if (!error->transient() || detail::Clock::now() >= deadline) {
        detail::throw_error(error->outcome());
      }
      std::this_thread::sleep_for(detail::pause(Backoff{}, 1));
    }
    return std::move(*value);
  }

 private:
  void recover(Fault fault) {
    try {
      if (connection_ && fault != Fault::lost && fault != Fault::unknown) {
        return connection_->rollback();
      }
    } catch (const Error&) {
      // Closing rolls back too.
    }
    connection_.reset();
  }

  const Database& database_;
  Access access_;
  std::unique_ptr<Connection> connection_;
};

/// Ends a batch's failed attempt: with a retry if that may help, and otherwise with answers.
template <class Batch>
void report(const Error& error, Batch& batch) {
  error.transient() ? batch.retry(error.outcome()) : batch.fail(error.outcome());
}

}  // namespace stockcas::sql
