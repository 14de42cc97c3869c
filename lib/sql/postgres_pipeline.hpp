#pragma once

#include <libpq-fe.h>

#include <memory>
#include <optional>
#include <vector>

#include "sql/driver.hpp"

namespace stockcas::sql {

/// A libpq connection that sends many statements in one round trip. Every failure is an Error.
class PostgresPipeline {
 public:
  struct Step {
    const Statement* statement;
    bool wanted = true;     // the caller gets its result
    bool prepares = false;  // it was prepared in this round trip
  };

  /// `primary_only` overrides the URL's target_session_attrs.
  PostgresPipeline(const Database& database, bool primary_only);
  PostgresPipeline(const PostgresPipeline&) = delete;
  PostgresPipeline& operator=(const PostgresPipeline&) = delete;

  /// One round trip.
  std::vector<Result> exchange(std::vector<Step> steps);
  /// Sends a ROLLBACK, whose reply is read with those of the next round trip.
  void post_rollback();

  /// While `named`, each statement is prepared once. Otherwise it is planned every time it is run.
  void name_statements(bool named) { named_ = named; }
  /// The name of the statement that is prepared next.
  [[nodiscard]] std::string next_name() const { return "stockcas_" + std::to_string(names_); }

  [[nodiscard]] PGTransactionStatusType transaction() const;
  /// An error has cut a round trip short, so its replies are missing for good.
  [[nodiscard]] bool broken() const { return mid_pipeline_; }
  [[nodiscard]] bool stale() const;
  /// The process id that the other end gave at login.
  [[nodiscard]] int process_id() const { return PQbackendPID(db()); }
  /// The user has left target_session_attrs at its default.
  [[nodiscard]] bool any_host_will_do() const;

 private:
  using Reply = std::unique_ptr<PGresult, decltype(&PQclear)>;

  static void on_notice(void* self, const PGresult* notice);
  [[nodiscard]] PGconn* db() const { return db_.get(); }
  void check(int succeeded);

  void send_unnamed(const Statement& statement);
  bool send_named(const Statement& statement);
  Reply next_reply();
  Reply receive(std::optional<Error>& error);
  void receive_to_sync(std::optional<Error>& error);
  Error to_error(const PGresult* reply);

  const Database& database_;
  std::unique_ptr<PGconn, decltype(&PQfinish)> db_{nullptr, PQfinish};
  bool mid_pipeline_ = false;
  bool rollback_unread_ = false;
  bool unreplicated_ = false;
  Fault if_broken_ = Fault::lost;

  bool named_ = false;
  Prepared<std::string> prepared_;
  std::uint64_t names_ = 0;
  std::string suffix_;  // of each prepared statement's text
};

}  // namespace stockcas::sql
