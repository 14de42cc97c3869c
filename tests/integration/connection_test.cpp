// What sql::Connection promises the rest of the library, on each server.

#include "sql/connection.hpp"

#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// A connection through a proxy, to a database with a table `t`.
struct Wired {
  Wired() {
    db.run("CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(200))");
    connection = connect(database, sql::Access::write);
  }

  sql::Fault fault_of(const std::vector<sql::Statement>& statements) {
    try {
      connection->run(statements);
    } catch (const sql::Error& error) {
      return error.fault;
    }
    FAIL("nothing was thrown");
    return {};
  }

  static sql::Statement insert_row(std::int64_t id, const std::string& note = "") {
    return {"INSERT INTO t VALUES (?, ?)", {id, note}};
  }

  Database db{sql_kind()};
  Proxy proxy{db.location()};
  sql::Database database{proxy.address(), 30s};
  std::unique_ptr<sql::Connection> connection;
};

}  // namespace

TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Wired,
                  "a whole transaction is one round trip, with a result for each statement") {
  const int before = proxy.round_trips();
  const auto results = connection->run(
      std::vector<sql::Statement>{connection->begin(),
                                  insert_row(1, "one"),
                                  {"UPDATE t SET note = note WHERE id = ?", {std::int64_t{1}}},
                                  {"SELECT note, NULL FROM t"},
                                  sql::commit()});
  CHECK(proxy.round_trips() - before == 1);
  REQUIRE(results.size() == 5);
  CHECK(results[2].changed == 1);
  CHECK(results[3].rows.at(0).fields == std::vector<std::optional<std::string>>{"one", {}});
  CHECK(db.number("SELECT COUNT(*) FROM t") == 1);
}

TEST_CASE_FIXTURE(Wired, "a run stops at its first error, and the connection goes on") {
  CHECK(fault_of({connection->begin(), insert_row(1), insert_row(1), insert_row(2),
                  sql::commit()}) == sql::Fault::duplicate);
  connection->rollback();
  CHECK(db.number("SELECT COUNT(*) FROM t") == 0);
  CHECK(!connection->stale());
  CHECK(fault_of({{"SELECT * FROM absent"}}) == sql::Fault::misconfigured);
  CHECK(connection->run(insert_row(3)).changed == 1);
  CHECK(db.number("SELECT SUM(id) FROM t") == 3);
}

TEST_CASE_FIXTURE(Wired, "a value stays a value, whatever is in it") {
  std::int64_t id = 0;
  for (const std::string note : {"'); DROP TABLE t; -- ", "\\", "\\'", "a''b\"`", "? $1 /*",
                                 "line\nbreak\x1a", "縗' OR '1'='1", "😀\\", ""}) {
    connection->run(insert_row(++id, note));
    const sql::Result found = connection->run({"SELECT note, '?' FROM t WHERE id = ?", {id}});
    CHECK(found.rows.at(0).text(0) == note);
    CHECK(found.rows.at(0).text(1) == "?");
  }
}

TEST_CASE_FIXTURE(Wired, "a lost reply is in doubt only if the run commits") {
  proxy.once("", [] { return Fate::cut_reply; });
  CHECK(fault_of({connection->begin(), insert_row(1)}) == sql::Fault::lost);
  connection = connect(database, sql::Access::write);
  proxy.once("", [] { return Fate::cut_reply; });
  CHECK(fault_of({connection->begin(), insert_row(2), sql::commit()}) == sql::Fault::unknown);
}

TEST_CASE_FIXTURE(Wired, "a MySQL script stops itself with a subquery of two rows") {
  if (db.kind() != "mariadb") return;
  CHECK(fault_of({connection->begin(),
                  insert_row(1),
                  {"SELECT (SELECT 1 UNION ALL SELECT 2)"},
                  sql::commit()}) == sql::Fault::race);
  connection->rollback();
  CHECK(db.number("SELECT COUNT(*) FROM t") == 0);
}

TEST_SUITE_END();
