#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "sql/connection.hpp"

namespace stockcas::sql {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;
using Reply = std::unique_ptr<PGresult, decltype(&PQclear)>;

Error failure(Fault fault, std::string_view message) {
  return {fault, "PostgreSQL: " + std::string(message)};
}

/// Empty if the reply has no such field.
std::string_view field_of(const PGresult* reply, int code) {
  const char* text = PQresultErrorField(reply, code);
  return text != nullptr ? text : "";
}

Fault classify(std::string_view state) {
  if (state == "23505" || state == "42P07" || state == "42710") return Fault::duplicate;
  if (state == "25006") return Fault::read_only;
  if (state == "55P03") return Fault::busy;
  if (state == "42501") return Fault::denied;
  if (state == "22003") return Fault::overflow;
  if (state.starts_with("40")) return Fault::race;
  // Out of resources, cancelled, an I/O error, or an internal one.
  for (const std::string_view kind : {"53", "57", "58", "XX"}) {
    if (state.starts_with(kind)) return Fault::unavailable;
  }
  const bool unusable = state.starts_with("42") || state.starts_with("3F") || state == "0A000";
  return unusable ? Fault::misconfigured : Fault::rejected;
}

Result to_result(PGresult* reply) {
  Result result;
  for (int row = 0; row < PQntuples(reply); ++row) {
    auto& fields = result.rows.emplace_back().fields;
    fields.resize(static_cast<std::size_t>(PQnfields(reply)));
    for (int i = 0; i < PQnfields(reply); ++i) {
      if (PQgetisnull(reply, row, i) == 0) fields[i] = PQgetvalue(reply, row, i);
    }
  }
  result.changed = detail::parse_number<std::uint64_t>(PQcmdTuples(reply)).value_or(0);
  return result;
}

/// A query that applies our settings. `local` is an SQL condition, and the first column: if it is
/// true, they end with the transaction.
Statement settings_query(const Database& database, const std::string& local) {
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
  Statement query{"SELECT " + local};
  for (const auto& [name, value] : settings) {
    query.append(", set_config('" + name).append("', '" + value).append("', " + local + ")");
  }
  return query;
}

/// Sends each run as one pipeline.
///
/// A direct connection has session settings. Behind a pooler such as PgBouncer, each transaction
/// may get another server connection, which other applications use next. So there each transaction
/// carries its own settings.
class Postgres final : public Connection {
 public:
  /// `role`, unless it is empty, overrides the URL's target_session_attrs.
  Postgres(const Database& database, const char* role) : Connection(database) {
    log_in(role);
    // A pooler makes up the process id that it gives its client. One query both finds that out and,
    // on a direct connection only, makes the settings last.
    const std::string pooled = "pg_backend_pid() <> " + std::to_string(PQbackendPID(db()));
    Statement setup = settings_query(database, pooled);
    setup.append(", set_config('default_transaction_isolation', 'read committed', " + pooled + ")");
    setup.append(", set_config('tcp_user_timeout', ?, " + pooled + ")",
                 {std::to_string(database.io_timeout().count())});
    const std::vector<Result> server = execute(std::vector{setup, role_check_});
    const bool direct = server[0].rows.at(0).text(0) == "f";
    read_only_ = !server[1].rows.empty();
    named_ = direct || pooler_keeps_statements();
    pooled_ = !direct;
  }

  /// The user has left target_session_attrs at its default.
  [[nodiscard]] bool any_host_will_do() const {
    const Options options(PQconninfo(db()), PQconninfoFree);
    for (const auto* option = options.get(); options && option->keyword != nullptr; ++option) {
      if (option->keyword != std::string_view("target_session_attrs")) continue;
      return option->val == nullptr || option->val == std::string_view("any");
    }
    return true;
  }

  [[nodiscard]] bool stale() const override {
    // A new connection is the one way to be rid of prepared statements that suits a pooler too.
    if (broken_ || prepared_bytes_ > max_prepared_bytes) return true;
    while (wait_for_socket(PQsocket(db()), POLLIN, {})) {
      if (awaited_.empty() || PQconsumeInput(db()) == 0) return true;
    }
    return false;
  }

  void rollback() override {
    if (idle()) return;
    // A failed transaction has already let go of its locks, so the reply can wait for the next run.
    // PgBouncer may lose track of round trips that overlap like that.
    const bool wait = pooled_ || PQtransactionStatus(db()) != PQTRANS_INERROR;
    send(rollback_, Part::ours);
    sync();
    if (wait) receive();
    broken_ = false;
  }

 private:
  /// What a reply is to: a statement of the caller's or of ours, its preparation, or a run's end.
  enum class Part { callers, ours, preparation, sync };

  [[nodiscard]] PGconn* db() const { return db_.get(); }
  /// Between runs, only a ROLLBACK can be awaited.
  [[nodiscard]] bool idle() const {
    return !awaited_.empty() || PQtransactionStatus(db()) == PQTRANS_IDLE;
  }

  void log_in(const char* role) {
    // libpq quotes a URL that it cannot parse, and would take part of a password with a bare @ or /
    // in it for a host or port, and quote that.
    const std::string& url = database_.location();
    const std::size_t at = url.rfind('@');
    if (!Options(PQconninfoParse(url.c_str(), nullptr), PQconninfoFree) ||
        (at != url.npos && url.find_first_of("@/", url.find("//") + 2) != at)) {
      throw Error(Fault::misconfigured,
                  "the PostgreSQL URL is not valid (percent-encode any @ / % or space in it)");
    }
    // The URL overrides what comes before "dbname". libpq skips an empty value.
    const std::string seconds = std::to_string(whole_seconds(database_.io_timeout()));
    const std::array<const char*, 6> names{"connect_timeout", "fallback_application_name", "dbname",
                                           "client_encoding", "target_session_attrs"};
    const std::array<const char*, 6> values{seconds.c_str(), "stockcas", url.c_str(), "UTF8", role};
    db_.reset(PQconnectdbParams(names.data(), values.data(), 1));
    if (PQstatus(db()) != CONNECTION_OK) {
      // libpq writes a line for each host that it tried, with an indented hint below it.
      std::string reasons;
      for (std::string_view rest = PQerrorMessage(db()); !rest.empty();) {
        const std::string_view line = detail::cut(rest, '\n');
        if (!line.starts_with('\t')) reasons.append(reasons.empty() ? "" : "; ").append(line);
      }
      throw failure(Fault::unavailable, reasons);
    }
    PQsetNoticeReceiver(db(), on_notice, this);
    PQsetnonblocking(db(), 1);
    PQenterPipelineMode(db());
  }

  /// If its wait for a synchronous standby is cancelled, a commit warns and then reports success.
  /// The warning has no code of its own, and its text is translated.
  static void on_notice(void* self, const PGresult* notice) {
    if (field_of(notice, PG_DIAG_SOURCE_FUNCTION) != "SyncRepWaitForLSN") return;
    static_cast<Postgres*>(self)->unreplicated_ = true;
  }

  /// From version 1.21, PgBouncer can prepare a client's statements on each server connection,
  /// under names of its own. So this prepares one, and looks whether the server has it under our
  /// name. If so it is removed again, before the transaction lets go of the server connection.
  bool pooler_keeps_statements() {
    run(begin_);
    named_ = true;
    const bool renamed =
        run({"SELECT 1 FROM pg_prepared_statements WHERE name = 'stockcas_0'"}).rows.empty();
    named_ = false;
    if (!renamed) run({"DEALLOCATE stockcas_0"});
    run({"COMMIT"});
    return renamed;
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    // Some statements of these kinds, such as CREATE DATABASE, refuse to share a transaction.
    const std::string& first = statements.front().text;
    const bool alone =
        statements.size() == 1 &&
        (first.starts_with("CREATE") || first.starts_with("DROP") || first.starts_with("VACUUM"));
    // A write finds out by itself that the server is read-only. A read has to ask.
    const bool check_role =
        !alone && std::ranges::none_of(statements, &Statement::commits) && role_check_due();

    bool starts_transaction = idle() && !alone;
    for (const Statement& statement : statements) {
      if (!pooled_ || !starts_transaction) {
        send(statement, Part::callers);
      } else if (statement.text.starts_with("BEGIN")) {
        send(statement.text == "BEGIN" ? begin_ : statement, Part::callers);
        send(local_settings_, Part::ours);
      } else {  // without BEGIN, the whole pipeline is one transaction
        send(read_committed_, Part::ours);
        send(local_settings_, Part::ours);
        send(statement, Part::callers);
      }
      starts_transaction = statement.text == "COMMIT" || statement.text == "ROLLBACK";
    }
    if (check_role) send(role_check_, Part::ours);
    sync();
    return receive();
  }

  void check(int succeeded) const {
    if (succeeded == 0) throw failure(Fault::lost, PQerrorMessage(db()));
  }

  /// While `named_`, each statement is prepared once. Otherwise it is planned every time it is run.
  void send(const Statement& statement, Part part) {
    broken_ = true;  // until the replies are in, since an exception would leave them unread
    std::vector<std::string> numbers;
    numbers.reserve(statement.values.size());  // so that the pointers into it stay good
    std::vector<const char*> values;
    for (const Value& value : statement.values) {
      const auto* text = std::get_if<std::string>(&value);
      if (const auto* number = std::get_if<std::int64_t>(&value)) {
        text = &numbers.emplace_back(std::to_string(*number));
      }
      values.push_back(text != nullptr ? text->c_str() : nullptr);
    }
    const int count = static_cast<int>(values.size());

    std::string unnamed;
    std::string& name = named_ ? names_[statement.text] : unnamed;
    if (name.empty()) {
      if (named_) {
        name = "stockcas_" + std::to_string(prepared_bytes_);
        prepared_bytes_ += statement.text.size();
      }
      const std::string text = statement.filled([](auto n) { return "$" + std::to_string(n + 1); });
      check(PQsendPrepare(db(), name.c_str(), (text + suffix_).c_str(), 0, nullptr));
      awaited_.emplace_back(Part::preparation, &statement);
    }
    check(PQsendQueryPrepared(db(), name.c_str(), count, values.data(), nullptr, nullptr, 0));
    awaited_.emplace_back(part, &statement);
  }

  void sync() {
    check(PQpipelineSync(db()));
    awaited_.emplace_back(Part::sync, nullptr);
  }

  /// Reads every reply that is awaited. After an error the server skips the rest of the run, but
  /// each skipped part still has a reply.
  std::vector<Result> receive() {
    std::optional<Error> error;
    std::vector<Result> results;
    for (const auto& [part, statement] : std::exchange(awaited_, {})) {
      Reply reply = next_reply(error);
      // A statement outside BEGIN commits only at the sync, and that can fail too.
      while (part == Part::sync && PQresultStatus(reply.get()) != PGRES_PIPELINE_SYNC) {
        reply = next_reply(error);
      }
      if (error && part == Part::preparation) names_.erase(statement->text);
      if (error || part == Part::preparation || part == Part::sync) continue;
      if (statement->commits && PQcmdStatus(reply.get()) == std::string_view("ROLLBACK")) {
        error = failure(Fault::race, "the transaction was rolled back");
      } else if (part == Part::callers) {
        results.push_back(to_result(reply.get()));
      } else if (statement == &role_check_ && PQntuples(reply.get()) > 0) {
        error = failure(Fault::read_only, "the server is read-only");
      }
    }
    broken_ = false;
    if (std::exchange(unreplicated_, false)) {
      throw failure(Fault::unknown, "the commit's wait for the synchronous standby was cancelled");
    }
    if (error) throw Error(*error);
    return results;
  }

  /// Keeps the run's first error in `error`.
  Reply next_reply(std::optional<Error>& error) {
    Reply reply = await_result();
    check(reply ? 1 : 0);
    const ExecStatusType status = PQresultStatus(reply.get());
    if (status == PGRES_FATAL_ERROR) {
      // Anything worse than ERROR ends the session, perhaps just after a commit.
      if (field_of(reply.get(), PG_DIAG_SEVERITY_NONLOCALIZED) != "ERROR") {
        throw failure(Fault::lost, PQresultErrorMessage(reply.get()));
      }
      if (!error) error = to_error(reply.get());
    }
    if (status != PGRES_PIPELINE_SYNC) await_result();  // the null that ends each reply
    return reply;
  }

  Reply await_result() {
    for (int unsent = 0; (unsent = PQflush(db())) > 0 || PQisBusy(db()) != 0;) {
      const auto events = static_cast<short>(unsent > 0 ? POLLIN | POLLOUT : POLLIN);
      if (!wait_for_socket(PQsocket(db()), events, database_.io_timeout())) {
        throw failure(Fault::lost, "no answer in time");
      }
      check(PQconsumeInput(db()));
    }
    check(PQstatus(db()) == CONNECTION_OK ? 1 : 0);
    return {PQgetResult(db()), PQclear};
  }

  Error to_error(const PGresult* reply) {
    Fault fault = classify(field_of(reply, PG_DIAG_SQLSTATE));
    // A column has changed its type under a prepared statement, which must be prepared again. A
    // pooler shares statements by their text, so that has to change too.
    if (field_of(reply, PG_DIAG_SOURCE_FUNCTION) == "RevalidateCachedQuery") {
      names_.clear();
      suffix_ += ' ';
      fault = Fault::race;
    }
    std::string message(field_of(reply, PG_DIAG_MESSAGE_PRIMARY));
    const std::string_view key = field_of(reply, PG_DIAG_MESSAGE_DETAIL);
    if (fault == Fault::duplicate && !key.empty()) message.append(": ").append(key);
    return failure(fault, message);
  }

  const Statement begin_{"BEGIN ISOLATION LEVEL READ COMMITTED"};
  const Statement read_committed_{"SET transaction_isolation = 'read committed'"};
  const Statement local_settings_ = settings_query(database_, "true");
  const Statement rollback_{"ROLLBACK"};
  /// Gives a row if the server is read-only.
  const Statement role_check_{
      "SELECT 1 WHERE pg_is_in_recovery() OR current_setting('default_transaction_read_only') = "
      "'on'"};

  std::unique_ptr<PGconn, decltype(&PQfinish)> db_{nullptr, PQfinish};
  std::vector<std::pair<Part, const Statement*>> awaited_;
  bool pooled_ = false;
  bool unreplicated_ = false;

  bool named_ = false;
  detail::StringMap<std::string> names_;  // of the prepared statements, by their text
  std::size_t prepared_bytes_ = 0;        // never the same twice, so it numbers the names
  std::string suffix_;                    // of each prepared statement's text
};

}  // namespace

std::unique_ptr<Connection> connect_postgres(const Database& database) {
  auto first = std::make_unique<Postgres>(database, "");
  if (!first->read_only() || !first->any_host_will_do()) return first;
  // libpq has no "prefer the primary", and would stay with a demoted host that is listed first.
  try {
    return std::make_unique<Postgres>(database, "read-write");
  } catch (const Error&) {
    return first;
  }
}

}  // namespace stockcas::sql
