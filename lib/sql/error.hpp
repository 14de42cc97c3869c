#pragma once

#include <stdexcept>
#include <string_view>

#include <stockcas/outcome.hpp>

namespace stockcas::sql {

/// What a driver's error means. After all but `unknown`, the open transaction has had no effect.
enum class Fault {
  unavailable,    // cannot connect, or cannot store
  lost,           // the connection broke or went silent
  unknown,        // the same, after a statement that commits was sent
  race,           // a deadlock, or another lost race
  duplicate,      // a unique key
  busy,           // a lock was not released in time
  overflow,       // a number does not fit its column
  rejected,       // a constraint, a trigger, or a value that the column cannot hold
  denied,         // no right to a table
  misconfigured,  // no such table, not a database
  read_only,      // the server takes no writes, as after a failover
};

struct Error : std::runtime_error {
  /// Reduces `message` to one printable line.
  Error(Fault fault, std::string_view message);

  /// Running the same transaction again is safe, and may well succeed.
  [[nodiscard]] bool transient() const;
  [[nodiscard]] Outcome outcome() const;

  Fault fault;
};

}  // namespace stockcas::sql
