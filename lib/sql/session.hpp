#pragma once

#include <memory>
#include <optional>
#include <set>
#include <thread>

#include "core/backoff.hpp"
#include "core/clock.hpp"
#include "core/outcomes.hpp"
#include "sql/connection.hpp"

namespace stockcas::sql {

/// One thread's connection: opened when first needed, cleaned up after an error, and replaced when
/// it breaks or its server is demoted.
class Session {
 public:
  Session(const Database& database, Access access) : database_(database), access_(access) {}

  /// Runs `work(Connection&)` once. If that fails, no transaction is left open.
  template <class Work>
  std::optional<Error> attempt(Work&& work) {
    try {
      std::forward<Work>(work)(usable_connection());
      return std::nullopt;
    } catch (const Error& error) {
      return recover(error);
    }
  }

  /// Returns what `work` does, repeating it after transient errors for up to `patience`. Throws a
  /// stockcas::Error.
  template <class Work>
  auto run_with_retries(std::chrono::milliseconds patience, Work work) {
    std::optional<std::invoke_result_t<Work, Connection&>> value;
    const detail::Deadline deadline = detail::Clock::now() + patience;
    std::multiset<std::string> duplicates;
    while (auto error = attempt([&](Connection& connection) { value = work(connection); })) {
      // The loser of a race sees the winner's row on its next try, so a key that keeps clashing is
      // a trigger's. Twice is too few: PostgreSQL does not name the key to a user who may not read
      // it.
      if (error->fault == Fault::duplicate) duplicates.insert(error->what());
      if (duplicates.count(error->what()) >= 4) error->fault = Fault::rejected;
      if (!error->transient() || detail::Clock::now() >= deadline) {
        detail::throw_error(error->outcome());
      }
      std::this_thread::sleep_for(detail::pause(Backoff{}, 1));
    }
    return std::move(*value);
  }

 private:
  Connection& usable_connection();
  void open();
  /// Cleans up after `error`, and returns it as the caller should see it.
  Error recover(Error error);

  const Database& database_;
  Access access_;
  std::unique_ptr<Connection> connection_;
  std::uint64_t epoch_ = 0;  // Health's, when the connection was opened
  detail::Deadline opened_;
};

/// Ends a batch's failed attempt: with a retry if that may help, and otherwise with answers.
template <class Batch>
void report(const Error& error, Batch& batch) {
  if (error.transient()) {
    batch.retry(error.outcome());
  } else {
    batch.fail(error.outcome());
  }
}

}  // namespace stockcas::sql
