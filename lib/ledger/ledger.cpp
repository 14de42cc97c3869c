#include "ledger/ledger.hpp"

#include "core/require.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {
namespace {

Layout layout_with_orders(const TableOptions& options) {
  const sql::Database database = database_for(options);
  Layout layout = sql::Session(database, sql::Access::read)
                      .run_with_retries(options.timeout, [&](sql::Connection& connection) {
                        return read_layout(connection, options);
                      });
  if (layout.version == 0) inspect_stock(database, options);  // a missing table is the better clue
  require_option(layout.version > 0, needs_init);
  return layout;
}

}  // namespace

Ledger::Ledger(const TableOptions& options) : Ledger(options, layout_with_orders(options)) {}

Ledger::Ledger(const TableOptions& options, const Layout& layout)
    : database_(database_for(options)),
      rows_(inspect_stock(database_, layout.options)),
      tables_(database_.dialect(), options.table_prefix),
      settings_(Settings{layout.events}) {}

// The database read its clock before we got the answer, so this offset can only be too small. It
// is kept for a minute, in which two clocks drift apart by a few milliseconds at most.
void Ledger::saw_clock(Time now) const {
  const Deadline here = Clock::now();
  clock_offset_ = now.time_since_epoch() - here.time_since_epoch();
  clock_good_until_ = here + std::chrono::minutes(1);
}

std::optional<Time> Ledger::clock_at(Deadline moment) const {
  if (Clock::now() > clock_good_until_.load()) return std::nullopt;
  return std::chrono::floor<std::chrono::milliseconds>(
      Time(moment.time_since_epoch() + clock_offset_.load()));
}

// Once a second, this rides along with whatever is being sent, and so needs no connection or round
// trip of its own.
void Ledger::add_backlog_check(sql::Script& script) const {
  const Deadline now = Clock::now();
  if (now < next_backlog_check_.load()) return;
  next_backlog_check_ = now + std::chrono::seconds(1);
  script.add(
      {"SELECT 1 FROM " + tables_.orders + " WHERE expires_at <= " + std::string(dialect().clock) +
       " ORDER BY expires_at LIMIT 1 OFFSET " + std::to_string(max_commands - 1)},
      [this](const sql::Row&) { backlog_noticed_ = true; });
}

bool Ledger::take_backlog_notice() const {
  return backlog_noticed_ && backlog_noticed_.exchange(false);
}

}  // namespace stockcas::detail
