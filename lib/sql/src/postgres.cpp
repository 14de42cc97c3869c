#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "sql/src/connection.hpp"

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

/// Turns each ? outside quotes into $1, $2, ...
std::string numbered(std::string_view text) {
  std::string result;
  char quote = 0;
  int count = 0;
  for (const char c : text) {
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    }
    result += c == '?' && quote == 0 ? "$" + std::to_string(++count) : std::string(1, c);
  }
  return result;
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
    PQsetNoticeProcessor(
        db(), [](void*, const char*) {}, nullptr);
    PQsetnonblocking(db(), 1);
    PQenterPipelineMode(db());

    const std::vector<std::pair<std::string, std::string>> settings{
        {"default_transaction_isolation", "read committed"},
        {"lock_timeout", std::to_string(database.lock_timeout().count())},
        {"idle_in_transaction_session_timeout", wait},
        {"tcp_user_timeout", wait},
        // Every query here is a look-up by index. A plan made while the tables were still empty,
        // as they are when a sale opens, must not turn into a scan as they fill.
        {"enable_seqscan", "off"},
        {"enable_hashjoin", "off"},
        {"enable_mergejoin", "off"},
        {"enable_bitmapscan", "off"},
        {"plan_cache_mode", "force_generic_plan"},
        {"jit", "off"}};
    Statement setup{"SELECT 1"};
    for (const auto& [name, value] : settings) {
      setup.append(", set_config(?, ?, false)", {name, value});
    }
    execute({&setup, 1});
  }

  void rollback() override {
    if (PQtransactionStatus(db()) != PQTRANS_IDLE) run({"ROLLBACK"});
  }

  [[nodiscard]] bool stale() const override { return wait_for_socket(PQsocket(db()), POLLIN, {}); }

 private:
  [[nodiscard]] PGconn* db() const { return db_.get(); }

  [[noreturn]] static void fail(Fault fault, std::string_view message) {
    throw Error(fault, "PostgreSQL: " + std::string(message));
  }

  void check(int succeeded) {
    if (succeeded == 0) fail(if_broken_, PQerrorMessage(db()));
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    if_broken_ = Fault::lost;
    if (prepared_.full() && PQtransactionStatus(db()) == PQTRANS_IDLE) {
      prepared_ = {};
      run({"DEALLOCATE ALL"});
      prepared_ = {};
    }
    if (std::ranges::any_of(statements, &Statement::commits)) if_broken_ = Fault::unknown;

    std::vector<bool> is_new;
    for (const Statement& statement : statements) is_new.push_back(send(statement));
    check(PQpipelineSync(db()));

    // After an error the server skips the rest, but each skipped step still has a reply.
    std::optional<Error> error;
    std::vector<Result> results;
    for (std::size_t i = 0; i < statements.size(); ++i) {
      if (is_new[i]) {
        receive(error);
        if (error) prepared_.handles.erase(statements[i].text);
      }
      const Reply reply = receive(error);
      if (!error && statements[i].commits &&
          PQcmdStatus(reply.get()) == std::string_view("ROLLBACK")) {
        error.emplace(Fault::race, "PostgreSQL: the transaction was rolled back");
      }
      if (!error) results.push_back(to_result(reply.get()));
    }
    // A statement outside BEGIN commits only now, and that can fail too.
    while (PQresultStatus(receive(error).get()) != PGRES_PIPELINE_SYNC) continue;
    if (error) throw Error(*error);
    return results;
  }

  /// True if it had to be prepared first.
  bool send(const Statement& statement) {
    const auto found = prepared_.handles.find(statement.text);
    const bool is_new = found == prepared_.handles.end();
    const std::string& name =
        is_new ? prepared_.add(statement, "s" + std::to_string(++names_)) : found->second;
    if (is_new)
      check(PQsendPrepare(db(), name.c_str(), numbered(statement.text).c_str(), 0, nullptr));

    std::vector<std::string> numbers;
    numbers.reserve(statement.values.size());  // the pointers below must stay good
    std::vector<const char*> values;
    for (const Value& value : statement.values) {
      const auto* text = std::get_if<std::string>(&value);
      if (const auto* number = std::get_if<std::int64_t>(&value)) {
        text = &numbers.emplace_back(std::to_string(*number));
      }
      values.push_back(text != nullptr ? text->c_str() : nullptr);
    }
    check(PQsendQueryPrepared(db(), name.c_str(), static_cast<int>(values.size()), values.data(),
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

  std::unique_ptr<PGconn, decltype(&PQfinish)> db_{nullptr, PQfinish};
  Prepared<std::string> prepared_;
  std::uint64_t names_ = 0;
  Fault if_broken_ = Fault::lost;
};

}  // namespace

std::unique_ptr<Connection> connect_postgres(const Database& database) {
  return std::make_unique<Postgres>(database);
}

}  // namespace stockcas::sql
