#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "sql/src/driver.hpp"

namespace stockcas::sql {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;
using Reply = std::unique_ptr<PGresult, decltype(&PQclear)>;

constexpr std::string_view is_read_only =
    "(pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on')";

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
  if (state.starts_with("42") || state.starts_with("3F") || state == "0A000")
    return Fault::misconfigured;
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
  const Options parsed(PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  const std::size_t at = url.rfind('@');
  if (!parsed || (at != url.npos && url.find_first_of("@/", url.find("//") + 2) != at)) {
    throw Error(Fault::misconfigured,
                "the PostgreSQL URL is not valid (percent-encode any @ / % or space in it)");
  }
}

/// libpq writes a line for each host that it tried, with an indented hint below it.
std::string without_hints(std::string_view message) {
  std::string line;
  while (!message.empty()) {
    const std::string_view next = detail::cut(message, '\n');
    if (!next.starts_with('\t')) line.append(line.empty() ? "" : "; ").append(next);
  }
  return line;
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

/// Whether this is a whole transaction that locks rows and ends with one large write.
bool ends_with_locked_write(std::span<const Statement> statements) {
  if (statements.size() < 4) return false;
  const Statement& write = statements[statements.size() - 2];
  const auto between = statements.subspan(1, statements.size() - 3);
  return statements.front().text == "BEGIN" && statements.back().text == "COMMIT" &&
         write.text.starts_with("WITH") && !write.values.empty() &&
         std::ranges::none_of(between, &Statement::commits) &&
         std::ranges::any_of(between, [](const Statement& statement) {
           return statement.text.find(postgres_dialect.for_update) != std::string::npos;
         });
}

/// Sends each run as one pipeline.
///
/// A direct connection has session settings and named statements. Behind a pooler such as
/// PgBouncer, each transaction may get another server connection, which other applications use
/// next. So there the statements are unnamed, and each transaction carries its own settings.
class Postgres final : public Connection {
 public:
  /// `primary_only` overrides the URL's target_session_attrs.
  Postgres(const Database& database, bool primary_only) : Connection(database) {
    require_valid_url(database.location());
    const std::string wait = std::to_string(database.io_timeout().count());
    const std::string seconds =
        std::to_string(std::chrono::ceil<std::chrono::seconds>(database.io_timeout()).count());
    // The URL overrides what comes before "dbname". libpq skips an empty value.
    const std::array<const char*, 6> names{"connect_timeout", "fallback_application_name", "dbname",
                                           "client_encoding", "target_session_attrs",      nullptr};
    const std::array<const char*, 6> values{seconds.c_str(),
                                            "stockcas",
                                            database.location().c_str(),
                                            "UTF8",
                                            primary_only ? "read-write" : "",
                                            nullptr};
    db_.reset(PQconnectdbParams(names.data(), values.data(), 1));
    if (PQstatus(db()) != CONNECTION_OK)
      fail(Fault::unavailable, without_hints(PQerrorMessage(db())));
    PQsetNoticeReceiver(db(), on_notice, this);
    PQsetnonblocking(db(), 1);
    PQenterPipelineMode(db());

    // A pooler makes up the process id that it gives its client. One query both finds that out and,
    // on a direct connection only, makes the settings last.
    const std::string pooled = "pg_backend_pid() <> " + std::to_string(PQbackendPID(db()));
    Statement setup{settings_query(database, pooled)};
    setup.append(", set_config('default_transaction_isolation', 'read committed', " + pooled + ")");
    setup.append(", set_config('tcp_user_timeout', ?, " + pooled + ")", {wait});
    setup.append(", ").append(is_read_only);
    const Row server = exchange({{&setup}}).front().rows.at(0);
    pooled_ = server.text(0) == "t";
    read_only_ = server.fields.back() == "t";
  }

  [[nodiscard]] bool read_only() const override { return read_only_; }

  /// The user has left target_session_attrs at its default.
  [[nodiscard]] bool any_host_will_do() const {
    const Options options(PQconninfo(db()), PQconninfoFree);
    for (const auto* option = options.get(); option != nullptr && option->keyword != nullptr;
         ++option) {
      if (option->keyword == std::string_view("target_session_attrs")) {
        return option->val == nullptr || option->val == std::string_view("any");
      }
    }
    return true;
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
    if (mid_pipeline_) return true;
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
    explicit Parameters(const std::vector<Value>& values) {
      numbers.reserve(values.size());  // so that the pointers into it stay good
      for (const Value& value : values) {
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
    if (field_of(notice, PG_DIAG_SOURCE_FUNCTION) == "SyncRepWaitForLSN") {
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
    // A write finds out by itself that the server is read-only. A read has to ask.
    const bool check_role = !must_run_alone(statements) &&
                            std::ranges::none_of(statements, &Statement::commits) &&
                            role_check_due();
    if (!check_role) return pooled_ ? execute_pooled(statements) : execute_direct(statements);

    std::vector<Statement> checked(statements.begin(), statements.end());
    checked.push_back({"SELECT " + std::string(is_read_only)});
    std::vector<Result> results = pooled_ ? execute_pooled(checked) : execute_direct(checked);
    if (results.back().rows.at(0).text(0) == "t") fail(Fault::read_only, "the server is read-only");
    results.pop_back();
    return results;
  }

  std::vector<Result> execute_direct(std::span<const Statement> statements) {
    if ((prepared_.full() || prepared_outdated_) && idle()) {
      const Statement deallocate{"DEALLOCATE ALL"};
      exchange({{&deallocate}});
      prepared_ = {};
      prepared_outdated_ = false;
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
    if (ends_with_locked_write(statements)) return exchange_planning_first(std::move(steps));
    if (opener != Opener::driver) return exchange(std::move(steps));

    steps.push_back({&commit_, false});
    try {
      return exchange(std::move(steps));
    } catch (const Error&) {
      // The caller does not know that there is a transaction to end.
      if (!mid_pipeline_) rollback();
      throw;
    }
  }

  /// Planning an unnamed statement can take longer than running it, and other processes would wait
  /// for the row lock all that time. So the write is planned before the lock is taken, as a
  /// prepared statement that is gone again when the transaction ends.
  ///
  /// REQUIRES: the steps are BEGIN, our settings, ..., the write and COMMIT.
  std::vector<Result> exchange_planning_first(std::vector<Step> steps) {
    assert(steps.size() > 4 && steps[1].statement == &local_settings_);
    Step& write = steps[steps.size() - 2];
    const std::string name =
        "stockcas_" + std::to_string(static_cast<unsigned>(PQbackendPID(db())));
    const Statement prepare{"PREPARE " + name + " AS " + write.statement->text};
    const std::vector<Value> nulls(write.statement->values.size());
    const Statement plan{"EXPLAIN (COSTS OFF) EXECUTE " + name + literals(nulls)};
    const Statement execute{"EXECUTE " + name + literals(write.statement->values)};
    const Statement deallocate{"DEALLOCATE " + name};
    write.statement = &execute;
    steps.insert(steps.end() - 1, {&deallocate, false});
    steps.insert(steps.begin() + 2, {{&prepare, false}, {&plan, false}});
    const std::size_t through_prepare = 3;
    const std::size_t through_deallocate = steps.size() - 1;
    try {
      return exchange(std::move(steps));
    } catch (const Error&) {
      // A prepared statement survives a rollback. The pooler keeps us on this server connection
      // until the pipeline ends, and closes that connection if we vanish before.
      if (!mid_pipeline_ && steps_done_ >= through_prepare && steps_done_ < through_deallocate) {
        exchange({{&rollback_}, {&deallocate}});
      }
      throw;
    }
  }

  /// "('a',NULL)". EXECUTE cannot take bound values.
  std::string literals(const std::vector<Value>& values) {
    std::string list;
    const Parameters parameters(values);
    for (const char* value : parameters.pointers) {
      list += list.empty() ? '(' : ',';
      if (value == nullptr) {
        list += "NULL";
        continue;
      }
      const std::unique_ptr<char, decltype(&PQfreemem)> literal(
          PQescapeLiteral(db(), value, std::strlen(value)), PQfreemem);
      if (!literal) fail(Fault::rejected, PQerrorMessage(db()));
      list += literal.get();
    }
    return list + ')';
  }

  /// One round trip.
  std::vector<Result> exchange(std::vector<Step> steps) {
    const bool commits =
        std::ranges::any_of(steps, [](const Step& step) { return step.statement->commits; });
    if_broken_ = commits ? Fault::unknown : Fault::lost;
    unreplicated_ = false;
    mid_pipeline_ = true;
    steps_done_ = 0;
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
      if (!error) ++steps_done_;
      if (!error && step.wanted) results.push_back(to_result(reply.get()));
    }
    // A statement outside BEGIN commits only here, and that can fail too.
    receive_to_sync(error);
    mid_pipeline_ = false;
    if (unreplicated_) {
      fail(Fault::unknown, "the commit's wait for the synchronous standby was cancelled");
    }
    if (error) throw Error(*error);
    return results;
  }

  void send_unnamed(const Statement& statement) {
    const Parameters parameters(statement.values);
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
    const Parameters parameters(statement.values);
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

  Error to_error(const PGresult* reply) {
    Fault fault = classify(field_of(reply, PG_DIAG_SQLSTATE));
    // A column has changed its type under a prepared statement, which must be prepared again.
    if (!pooled_ && field_of(reply, PG_DIAG_SOURCE_FUNCTION) == "RevalidateCachedQuery") {
      prepared_outdated_ = true;
      fault = Fault::race;
    }
    std::string message = "PostgreSQL: ";
    message += field_of(reply, PG_DIAG_MESSAGE_PRIMARY);
    const std::string_view key = field_of(reply, PG_DIAG_MESSAGE_DETAIL);
    if (fault == Fault::duplicate && !key.empty()) message.append(": ").append(key);
    return {fault, message};
  }

  /// The reply to the next step of the pipeline. Keeps the first error in `error`.
  Reply receive(std::optional<Error>& error) {
    Reply reply = next_reply();
    check(reply ? 1 : 0);
    const ExecStatusType status = PQresultStatus(reply.get());
    if (status == PGRES_FATAL_ERROR) {
      // Anything worse than ERROR ends the session, perhaps just after a commit.
      if (field_of(reply.get(), PG_DIAG_SEVERITY_NONLOCALIZED) != "ERROR") {
        fail(if_broken_, PQresultErrorMessage(reply.get()));
      }
      if (!error) error = to_error(reply.get());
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
  bool read_only_ = false;
  bool mid_pipeline_ = false;   // if an error leaves this set, replies are missing for good
  std::size_t steps_done_ = 0;  // of the last pipeline, before its first error
  bool rollback_unread_ = false;
  bool unreplicated_ = false;
  Prepared<std::string> prepared_;
  bool prepared_outdated_ = false;
  std::uint64_t names_ = 0;
  Fault if_broken_ = Fault::lost;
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
