// PostgreSQL's settings and transactions, on a direct connection or behind a pooler.

#include <algorithm>

#include "sql/postgres_pipeline.hpp"

namespace stockcas::sql {
namespace {

constexpr std::string_view is_read_only =
    "(pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on')";

/// A query that applies our settings. `local` is an SQL condition: if it is true, they end with the
/// transaction.
std::string settings_query(const Database& database, std::string_view local) {
  const std::vector<std::pair<std::string, std::string>> settings{
      {"lock_timeout", std::to_string(database.lock_timeout().count())},
      {"idle_in_transaction_session_timeout", std::to_string(database.io_timeout().count())},
      // A commit that the standby has not confirmed is reported only by a warning.
      {"client_min_messages", "warning"},
      // Every query here is a look-up by index. A plan made while the tables were still empty, as
      // they are when a sale opens, must not turn into a scan as they fill.
      {"enable_seqscan", "off"},
      {"enable_hashjoin", "off"},
      {"enable_mergejoin", "off"},
      {"enable_bitmapscan", "off"},
      {"plan_cache_mode", "force_generic_plan"},
      {"jit", "off"}};
  std::string query = "SELECT " + std::string(local);
  for (const auto& [name, value] : settings) {
    query.append(", set_config('").append(name).append("', '").append(value).append("', ");
    query.append(local).append(")");
  }
  return query;
}

/// Some statements of these kinds, such as CREATE INDEX CONCURRENTLY, refuse to share a
/// transaction.
bool must_run_alone(std::span<const Statement> statements) {
  const std::string& text = statements.front().text;
  return statements.size() == 1 &&
         (text.starts_with("CREATE") || text.starts_with("DROP") || text.starts_with("VACUUM"));
}

/// A direct connection has session settings. Behind a pooler such as PgBouncer, each transaction
/// may get another server connection, which other applications use next. So there each transaction
/// carries its own settings.
class Postgres final : public Connection {
 public:
  Postgres(const Database& database, bool primary_only)
      : Connection(database), pipeline_(database, primary_only) {
    // A pooler makes up the process id that it gives its client. One query both finds that out and,
    // on a direct connection only, makes the settings last.
    const std::string pooled = "pg_backend_pid() <> " + std::to_string(pipeline_.process_id());
    Statement setup{settings_query(database, pooled)};
    setup.append(", set_config('default_transaction_isolation', 'read committed', " + pooled + ")");
    setup.append(", set_config('tcp_user_timeout', ?, " + pooled + ")",
                 {std::to_string(database.io_timeout().count())});
    setup.append(", ").append(is_read_only);
    const Row server = pipeline_.exchange({{&setup}}).front().rows.at(0);
    pooled_ = server.text(0) == "t";
    read_only_ = server.fields.back() == "t";
    pipeline_.name_statements(!pooled_ || pooler_keeps_statements());
  }

  [[nodiscard]] bool read_only() const override { return read_only_; }
  [[nodiscard]] bool stale() const override { return pipeline_.stale(); }
  [[nodiscard]] bool any_host_will_do() const { return pipeline_.any_host_will_do(); }

  void rollback() override {
    if (idle()) return;
    // A failed transaction has already let go of its locks, so there is no need to wait for the
    // reply. PgBouncer may lose track of round trips that overlap like this.
    if (!pooled_ && pipeline_.transaction() == PQTRANS_INERROR) return pipeline_.post_rollback();
    run({"ROLLBACK"});
  }

 private:
  using Steps = std::vector<PostgresPipeline::Step>;

  [[nodiscard]] bool idle() const { return pipeline_.transaction() == PQTRANS_IDLE; }

  /// From version 1.21, PgBouncer can prepare a client's statements on each server connection,
  /// under names of its own. So this prepares one, and looks whether the server has it under our
  /// name. If so it is removed again, before the transaction lets go of the server connection.
  bool pooler_keeps_statements() {
    const std::string name = pipeline_.next_name();
    const Statement look{"SELECT 1 FROM pg_prepared_statements WHERE name = ?", {name}};
    const Statement remove{"DEALLOCATE " + name};
    pipeline_.exchange({{&begin_}});
    pipeline_.name_statements(true);
    const bool renamed = pipeline_.exchange({{&look}}).front().rows.empty();
    pipeline_.name_statements(false);
    pipeline_.exchange(renamed ? Steps{{&commit_}} : Steps{{&remove}, {&commit_}});
    return renamed;
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    // A write finds out by itself that the server is read-only. A read has to ask.
    const bool check_role = !must_run_alone(statements) &&
                            std::ranges::none_of(statements, &Statement::commits) &&
                            role_check_due();
    if (!check_role) return send(statements);

    std::vector<Statement> checked(statements.begin(), statements.end());
    checked.push_back({"SELECT " + std::string(is_read_only)});
    std::vector<Result> results = send(checked);
    if (results.back().rows.at(0).text(0) == "t") {
      throw Error(Fault::read_only, "PostgreSQL: the server is read-only");
    }
    results.pop_back();
    return results;
  }

  std::vector<Result> send(std::span<const Statement> statements) {
    if (pooled_ && !must_run_alone(statements)) return send_pooled(statements);
    Steps steps;
    for (const Statement& statement : statements) steps.push_back({&statement});
    return pipeline_.exchange(std::move(steps));
  }

  /// Puts our settings at the start of each transaction, and a transaction around the statements
  /// that have none.
  std::vector<Result> send_pooled(std::span<const Statement> statements) {
    enum class Opener { nobody, caller, driver } opener = idle() ? Opener::nobody : Opener::caller;
    Steps steps;
    for (const Statement& statement : statements) {
      if (statement.text.starts_with("BEGIN")) {
        steps.push_back({statement.text == "BEGIN" ? &begin_ : &statement});
        steps.push_back({&local_settings_, false});
        opener = Opener::caller;
        continue;
      }
      if (opener == Opener::nobody) {
        steps.insert(steps.end(), {{&begin_, false}, {&local_settings_, false}});
        opener = Opener::driver;
      }
      steps.push_back({&statement});
      if (statement.text == "COMMIT" || statement.text == "ROLLBACK") opener = Opener::nobody;
    }
    if (opener != Opener::driver) return pipeline_.exchange(std::move(steps));

    steps.push_back({&commit_, false});
    try {
      return pipeline_.exchange(std::move(steps));
    } catch (const Error&) {
      // The caller does not know that there is a transaction to end.
      if (!pipeline_.broken()) rollback();
      throw;
    }
  }

  const Statement begin_{"BEGIN ISOLATION LEVEL READ COMMITTED"};
  const Statement local_settings_{settings_query(database(), "true")};
  const Statement commit_{"COMMIT"};

  PostgresPipeline pipeline_;
  bool pooled_ = false;
  bool read_only_ = false;
};

}  // namespace

std::unique_ptr<Connection> connect_postgres(const Database& database) {
  auto first = std::make_unique<Postgres>(database, false);
  if (!first->read_only() || !first->any_host_will_do()) return first;
  // libpq has no "prefer the primary", and would stay with a demoted host that is listed first.
  try {
    return std::make_unique<Postgres>(database, true);
  } catch (const Error&) {
    return first;
  }
}

}  // namespace stockcas::sql
