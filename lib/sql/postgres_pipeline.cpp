#include "sql/postgres_pipeline.hpp"

#include <poll.h>

#include <algorithm>
#include <array>

namespace stockcas::sql {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

[[noreturn]] void fail(Fault fault, std::string_view message) {
  throw Error(fault, "PostgreSQL: " + std::string(message));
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

}  // namespace

PostgresPipeline::PostgresPipeline(const Database& database, bool primary_only)
    : database_(database) {
  require_valid_url(database.location());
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
}

/// If its wait for a synchronous standby is cancelled, a commit warns and then reports success.
/// The warning has no code of its own, and its text is translated.
void PostgresPipeline::on_notice(void* self, const PGresult* notice) {
  if (field_of(notice, PG_DIAG_SOURCE_FUNCTION) == "SyncRepWaitForLSN") {
    static_cast<PostgresPipeline*>(self)->unreplicated_ = true;
  }
}

bool PostgresPipeline::any_host_will_do() const {
  const Options options(PQconninfo(db()), PQconninfoFree);
  for (const auto* option = options.get(); option != nullptr && option->keyword != nullptr;
       ++option) {
    if (option->keyword == std::string_view("target_session_attrs")) {
      return option->val == nullptr || option->val == std::string_view("any");
    }
  }
  return true;
}

PGTransactionStatusType PostgresPipeline::transaction() const {
  return rollback_unread_ ? PQTRANS_IDLE : PQtransactionStatus(db());
}

bool PostgresPipeline::stale() const {
  if (mid_pipeline_) return true;
  // A new connection is the one way to be rid of prepared statements that suits a pooler too.
  if (prepared_.full()) return true;
  while (wait_for_socket(PQsocket(db()), POLLIN, {})) {
    if (!rollback_unread_ || PQconsumeInput(db()) == 0) return true;
  }
  return false;
}

void PostgresPipeline::check(int succeeded) {
  if (succeeded == 0) fail(if_broken_, PQerrorMessage(db()));
}

void PostgresPipeline::post_rollback() {
  if_broken_ = Fault::lost;
  send_unnamed({"ROLLBACK"});
  check(PQpipelineSync(db()));
  rollback_unread_ = true;
}

std::vector<Result> PostgresPipeline::exchange(std::vector<Step> steps) {
  const bool commits =
      std::ranges::any_of(steps, [](const Step& step) { return step.statement->commits; });
  if_broken_ = commits ? Fault::unknown : Fault::lost;
  unreplicated_ = false;
  mid_pipeline_ = true;
  for (Step& step : steps) {
    if (named_) {
      step.prepares = send_named(*step.statement);
    } else {
      send_unnamed(*step.statement);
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
  mid_pipeline_ = false;
  if (unreplicated_) {
    fail(Fault::unknown, "the commit's wait for the synchronous standby was cancelled");
  }
  if (error) throw Error(*error);
  return results;
}

void PostgresPipeline::send_unnamed(const Statement& statement) {
  const Parameters parameters(statement.values);
  check(PQsendQueryParams(db(), numbered(statement.text).c_str(), parameters.count(), nullptr,
                          parameters.pointers.data(), nullptr, nullptr, 0));
}

/// True if it had to be prepared first.
bool PostgresPipeline::send_named(const Statement& statement) {
  const auto found = prepared_.handles.find(statement.text);
  const bool is_new = found == prepared_.handles.end();
  const std::string& name = is_new ? prepared_.add(statement, next_name()) : found->second;
  if (is_new) {
    ++names_;
    const std::string text = numbered(statement.text) + suffix_;
    check(PQsendPrepare(db(), name.c_str(), text.c_str(), 0, nullptr));
  }
  const Parameters parameters(statement.values);
  check(PQsendQueryPrepared(db(), name.c_str(), parameters.count(), parameters.pointers.data(),
                            nullptr, nullptr, 0));
  return is_new;
}

PostgresPipeline::Reply PostgresPipeline::next_reply() {
  for (int unsent = 0; (unsent = PQflush(db())) > 0 || PQisBusy(db()) != 0;) {
    const auto events = static_cast<short>(unsent > 0 ? POLLIN | POLLOUT : POLLIN);
    if (!wait_for_socket(PQsocket(db()), events, database_.io_timeout())) {
      fail(if_broken_, "no answer in time");
    }
    check(PQconsumeInput(db()));
  }
  check(PQstatus(db()) == CONNECTION_OK ? 1 : 0);
  return {PQgetResult(db()), PQclear};
}

Error PostgresPipeline::to_error(const PGresult* reply) {
  Fault fault = classify(field_of(reply, PG_DIAG_SQLSTATE));
  // A column has changed its type under a prepared statement, which must be prepared again. A
  // pooler shares statements by their text, so that has to change too.
  if (field_of(reply, PG_DIAG_SOURCE_FUNCTION) == "RevalidateCachedQuery") {
    prepared_.handles.clear();
    suffix_ += ' ';
    fault = Fault::race;
  }
  std::string message = "PostgreSQL: ";
  message += field_of(reply, PG_DIAG_MESSAGE_PRIMARY);
  const std::string_view key = field_of(reply, PG_DIAG_MESSAGE_DETAIL);
  if (fault == Fault::duplicate && !key.empty()) message.append(": ").append(key);
  return {fault, message};
}

/// The reply to the next step of the pipeline. Keeps the first error in `error`.
PostgresPipeline::Reply PostgresPipeline::receive(std::optional<Error>& error) {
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

void PostgresPipeline::receive_to_sync(std::optional<Error>& error) {
  while (PQresultStatus(receive(error).get()) != PGRES_PIPELINE_SYNC) continue;
}

}  // namespace stockcas::sql
