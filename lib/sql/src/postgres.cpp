#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "sql/src/driver.hpp"

namespace stockcas::sql {
namespace {

using Reply = std::unique_ptr<PGresult, decltype(&PQclear)>;

Fault classify(std::string_view state) {
  if (state == "23505" || state == "42P07" || state == "42710") return Fault::duplicate;
  if (state == "0A000") return Fault::lost;  // a column changed type under a prepared statement
  if (state == "55P03") return Fault::busy;
  if (state == "42501") return Fault::denied;
  if (state == "22003") return Fault::overflow;
  if (state.starts_with("40")) return Fault::race;
  if (state.starts_with("53") || state == "25006" || state == "57014") return Fault::unavailable;
  if (state.starts_with("42") || state.starts_with("3F")) return Fault::misconfigured;
  return Fault::rejected;
}

/// Turns each ? into $1, $2, ...
std::string numbered(std::string_view text) {
  return fill_placeholders(text, [](std::string& out, std::size_t index) {
    out.append("$").append(std::to_string(index + 1));
  });
}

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

// libpq quotes a URL that it cannot parse, and would take part of a password with a bare @ or / in
// it for a host or port, and quote that.
void require_valid_url(const std::string& url) {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> parsed(
      PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  const std::size_t at = url.rfind('@');
  if (!parsed || (at != url.npos && url.find_first_of("@/", url.find("//") + 2) != at)) {
    throw Error(Fault::misconfigured,
                "the PostgreSQL URL is not valid (percent-encode any @ / % or space in it)");
  }
}

Result to_result(PGresult* reply) {
  Result result;
  result.rows.resize(static_cast<std::size_t>(PQntuples(reply)));
  for (int row = 0; row < PQntuples(reply); ++row) {
    auto& fields = result.rows[row].fields;
    fields.resize(static_cast<std::size_t>(PQnfields(reply)));
    for (int i = 0; i < PQnfields(reply); ++i) {
      if (PQgetisnull(reply, row, i) == 0) fields[i] = PQgetvalue(reply, row, i);
    }
  }
  result.changed = detail::parse_number<std::uint64_t>(PQcmdTuples(reply)).value_or(0);
  return result;
}

/// Sends each run as one pipeline.
///
/// A direct connection has session settings and named statements. Behind a pooler such as
/// PgBouncer, each transaction may get another server connection, which other applications use
/// next. So there the statements are unnamed, and each transaction carries its own settings.
class Postgres final : public Connection {
 public:
  explicit Postgres(const Database& database) : Connection(database) {
    require_valid_url(database.location());
    const std::string wait = std::to_string(database.io_timeout().count());
    const std::string seconds =
        std::to_string(std::chrono::ceil<std::chrono::seconds>(database.io_timeout()).count());
    const std::array<const char*, 5> names{"connect_timeout", "fallback_application_name", "dbname",
                                           "client_encoding", nullptr};
    const std::array<const char*, 5> values{seconds.c_str(), "stockcas",
                                            database.location().c_str(), "UTF8", nullptr};
    db_.reset(PQconnectdbParams(names.data(), values.data(), 1));
    if (PQstatus(db()) != CONNECTION_OK) fail(Fault::unavailable, PQerrorMessage(db()));
    PQsetNoticeReceiver(db(), on_notice, this);
    PQsetnonblocking(db(), 1);
    PQenterPipelineMode(db());

    // A pooler makes up the process id that it gives its client. One query both finds that out and,
    // on a direct connection only, makes the settings last.
    const std::string pooled = "pg_backend_pid() <> " + std::to_string(PQbackendPID(db()));
    Statement setup{settings_query(database, pooled)};
    setup.append(", set_config('default_transaction_isolation', 'read committed', " + pooled + ")");
    setup.append(", set_config('tcp_user_timeout', ?, " + pooled + ")", {wait});
    pooled_ = exchange({{&setup}}).front().rows.at(0).text(0) == "t";
  }

  void rollback() override {
    if (idle()) return;
    if (pooled_ || PQtransactionStatus(db()) != PQTRANS_INERROR) {
      run(rollback_);
      return;
    }
    // A failed transaction has already let go of its locks, so the reply can be read with that of
    // the next pipeline. PgBouncer may lose track of pipelines that overlap like this.
    if_broken_ = Fault::lost;
    send_unnamed(rollback_);
    check(PQpipelineSync(db()));
    rollback_unread_ = true;
  }

  [[nodiscard]] bool stale() const override {
    while (wait_for_socket(PQsocket(db()), POLLIN, {})) {
      if (!rollback_unread_ || PQconsumeInput(db()) == 0) return true;
    }
    return false;
  }

 private:
  /// One statement of a pipeline.
  struct Step {
    const Statement* statement;
    bool wanted = true;     // the caller gets its result
    bool prepares = false;  // it was prepared in this pipeline
  };

  /// The values of a statement, as libpq takes them.
  struct Parameters {
    explicit Parameters(const Statement& statement) {
      numbers.reserve(statement.values.size());  // so that the pointers into it stay good
      for (const Value& value : statement.values) {
        const auto* text = std::get_if<std::string>(&value);
        if (const auto* number = std::get_if<std::int64_t>(&value)) {
          text = &numbers.emplace_back(std::to_string(*number));
        }
        pointers.push_back(text != nullptr ? text->c_str() : nullptr);
      }
    }
    [[nodiscard]] int count() const { return static_cast<int>(pointers.size()); }

    std::vector<std::string> numbers;
    std::vector<const char*> pointers;
  };

  /// If its wait for a synchronous standby is cancelled, a commit warns and then reports success.
  /// The warning has no code of its own, and its text is translated.
  static void on_notice(void* self, const PGresult* notice) {
    const char* source = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);
    if (source != nullptr && source == std::string_view("SyncRepWaitForLSN")) {
      static_cast<Postgres*>(self)->unreplicated_ = true;
    }
  }

  [[nodiscard]] bool idle() const {
    return rollback_unread_ || PQtransactionStatus(db()) == PQTRANS_IDLE;
  }

  [[nodiscard]] PGconn* db() const { return db_.get(); }

  [[noreturn]] static void fail(Fault fault, std::string_view message) {
    throw Error(fault, "PostgreSQL: " + std::string(message));
  }

  void check(int succeeded) {
    if (succeeded == 0) fail(if_broken_, PQerrorMessage(db()));
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    if (pooled_) return execute_pooled(statements);
    if (prepared_.full() && idle()) {
      const Statement deallocate{"DEALLOCATE ALL"};
      exchange({{&deallocate}});
      prepared_ = {};
    }
    std::vector<Step> steps;
    for (const Statement& statement : statements) steps.push_back({&statement});
    return exchange(std::move(steps));
  }

  /// Puts our settings at the start of each transaction, and a transaction around the statements
  /// that have none.
  std::vector<Result> execute_pooled(std::span<const Statement> statements) {
    if (must_run_alone(statements)) return exchange({{&statements.front()}});
    enum class Opener { nobody, caller, driver } opener = idle() ? Opener::nobody : Opener::caller;
    std::vector<Step> steps;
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
    if (opener != Opener::driver) return exchange(std::move(steps));

    steps.push_back({&commit_, false});
    try {
      return exchange(std::move(steps));
    } catch (const Error& error) {
      // The caller does not know that there is a transaction to end.
      if (error.fault != Fault::lost && error.fault != Fault::unknown) rollback();
      throw;
    }
  }

  /// One round trip.
  std::vector<Result> exchange(std::vector<Step> steps) {
    const bool commits =
        std::ranges::any_of(steps, [](const Step& step) { return step.statement->commits; });
    if_broken_ = commits ? Fault::unknown : Fault::lost;
    unreplicated_ = false;
    for (Step& step : steps) {
      if (pooled_) {
        send_unnamed(*step.statement);
      } else {
        step.prepares = send_named(*step.statement);
      }
    }
    check(PQpipelineSync(db()));

    std::optional<Error> error;
    if (std::exchange(rollback_unread_, false)) receive_to_sync(error);
    // After an error the server skips the rest, but each skipped step still has a reply.
    std::vector<Result> results;
    for (const Step& step : steps) {
      if (step.prepares) {
        receive(error);
        if (error) prepared_.handles.erase(step.statement->text);
      }
      const Reply reply = receive(error);
      if (!error && step.statement->commits &&
          PQcmdStatus(reply.get()) == std::string_view("ROLLBACK")) {
        error.emplace(Fault::race, "PostgreSQL: the transaction was rolled back");
      }
      if (!error && step.wanted) results.push_back(to_result(reply.get()));
    }
    // A statement outside BEGIN commits only here, and that can fail too.
    receive_to_sync(error);
    if (unreplicated_) {
      fail(Fault::unknown, "the commit's wait for the synchronous standby was cancelled");
    }
    if (error) throw Error(*error);
    return results;
  }

  void send_unnamed(const Statement& statement) {
    const Parameters parameters(statement);
    check(PQsendQueryParams(db(), numbered(statement.text).c_str(), parameters.count(), nullptr,
                            parameters.pointers.data(), nullptr, nullptr, 0));
  }

  /// True if it had to be prepared first.
  bool send_named(const Statement& statement) {
    const auto found = prepared_.handles.find(statement.text);
    const bool is_new = found == prepared_.handles.end();
    const std::string& name =
        is_new ? prepared_.add(statement, "s" + std::to_string(++names_)) : found->second;
    if (is_new) {
      check(PQsendPrepare(db(), name.c_str(), numbered(statement.text).c_str(), 0, nullptr));
    }
    const Parameters parameters(statement);
    check(PQsendQueryPrepared(db(), name.c_str(), parameters.count(), parameters.pointers.data(),
                              nullptr, nullptr, 0));
    return is_new;
  }

  Reply next_reply() {
    for (int unsent = 0; (unsent = PQflush(db())) > 0 || PQisBusy(db()) != 0;) {
      const auto events = static_cast<short>(unsent > 0 ? POLLIN | POLLOUT : POLLIN);
      if (!wait_for_socket(PQsocket(db()), events, database().io_timeout())) {
        fail(if_broken_, "no answer in time");
      }
      check(PQconsumeInput(db()));
    }
    check(PQstatus(db()) == CONNECTION_OK ? 1 : 0);
    return {PQgetResult(db()), PQclear};
  }

  /// The reply to the next step of the pipeline. Keeps the first error in `error`.
  Reply receive(std::optional<Error>& error) {
    Reply reply = next_reply();
    check(reply ? 1 : 0);
    const ExecStatusType status = PQresultStatus(reply.get());
    if (status == PGRES_FATAL_ERROR) {
      const char* severity = PQresultErrorField(reply.get(), PG_DIAG_SEVERITY_NONLOCALIZED);
      const char* state = PQresultErrorField(reply.get(), PG_DIAG_SQLSTATE);
      // Anything worse than ERROR ends the session, perhaps just after a commit.
      if (state == nullptr || severity == nullptr || severity != std::string_view("ERROR")) {
        fail(if_broken_, PQresultErrorMessage(reply.get()));
      }
      const std::string message = PQresultErrorField(reply.get(), PG_DIAG_MESSAGE_PRIMARY);
      if (!error) error.emplace(classify(state), "PostgreSQL: " + message);
    }
    if (status != PGRES_PIPELINE_SYNC) next_reply();  // the null that ends each step
    return reply;
  }

  void receive_to_sync(std::optional<Error>& error) {
    while (PQresultStatus(receive(error).get()) != PGRES_PIPELINE_SYNC) continue;
  }

  const Statement begin_{"BEGIN ISOLATION LEVEL READ COMMITTED"};
  const Statement local_settings_{settings_query(database(), "true")};
  const Statement commit_{"COMMIT"};
  const Statement rollback_{"ROLLBACK"};

  std::unique_ptr<PGconn, decltype(&PQfinish)> db_{nullptr, PQfinish};
  bool pooled_ = true;  // until the connection has proved to be direct
  bool rollback_unread_ = false;
  bool unreplicated_ = false;
  Prepared<std::string> prepared_;
  std::uint64_t names_ = 0;
  Fault if_broken_ = Fault::lost;
};

}  // namespace

std::unique_ptr<Connection> connect_postgres(const Database& database) {
  return std::make_unique<Postgres>(database);
}

}  // namespace stockcas::sql
