#include "sql/session.hpp"

namespace stockcas::sql {

bool RepeatedDuplicate::is_permanent(const Error& error) {
  if (error.fault != Fault::duplicate) return false;
  count_ = message_ == error.what() ? count_ + 1 : 1;
  message_ = error.what();
  // Not the second: PostgreSQL leaves the key out of the message for a user who may not read it.
  return count_ >= 4;
}

Connection& Session::usable_connection() {
  const Health& health = database_.health();
  // Checked before the work, because a write to a dead socket would needlessly be in doubt.
  if (connection_ && (epoch_ != health.epoch() || connection_->stale())) connection_.reset();
  // A replica is kept only briefly, since its address may soon lead to a primary.
  if (connection_ && connection_->read_only() &&
      (health.had_primary() || detail::Clock::now() - opened_ > role_lifetime)) {
    connection_.reset();
  }
  if (!connection_) open();
  return *connection_;
}

void Session::open() {
  if (&database_.dialect() == &sqlite_dialect) {  // a file has neither outages nor failovers
    connection_ = connect(database_, access_);
    return;
  }
  Health& health = database_.health();
  health.throw_if_paced();
  epoch_ = health.epoch();
  try {
    auto connection = connect(database_, access_);
    if (connection->read_only() && health.had_primary()) {
      throw Error(Fault::unavailable, "the server is read-only, and no primary can be reached");
    }
    connection_ = std::move(connection);
  } catch (const Error& error) {
    health.connect_failed(error);
    throw;
  }
  opened_ = detail::Clock::now();
  if (!connection_->read_only()) connection_->watch_role();
  health.connected(connection_->read_only());
}

Error Session::recover(Error error) {
  if (!connection_) return error;
  if (error.fault == Fault::read_only) {
    if (connection_->read_only()) {
      error.fault = Fault::unavailable;  // a replica from the start, so a retry would not help
    } else {
      database_.health().demoted(epoch_, error);
      connection_.reset();
      return error;
    }
  }
  try {
    if (!connection_->stale()) {
      connection_->rollback();
      return error;
    }
  } catch (const Error&) {
    // Closing rolls back too.
  }
  connection_.reset();
  return error;
}

}  // namespace stockcas::sql
