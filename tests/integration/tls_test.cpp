// Asking for TLS, in the URL or in ~/.my.cnf, gives TLS or an error.

#include "support/shop.hpp"

using namespace stockcas;
using namespace support;

namespace {

/// Self-signed certificates for "localhost", and a home directory for ~/.my.cnf.
struct TlsHome {
  TlsHome() {
    for (const std::string name : {"ours", "other"}) {
      REQUIRE(run({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                   "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost", "-keyout",
                   home / (name + ".key"), "-out", home / (name + ".pem")})
                  .code == 0);
    }
    setenv("HOME", (home / "").c_str(), 1);
  }
  ~TlsHome() { setenv("HOME", real_home.c_str(), 1); }

  /// "TLS", "plain" or "error", for a client with these lines in ~/.my.cnf.
  [[nodiscard]] std::string connection_to(const std::string& url,
                                          const std::string& lines = "") const {
    write_file(home / ".my.cnf", "[client]\n" + lines + "\n");
    try {
      const sql::Database database(url, std::chrono::seconds(30));
      const sql::Result status =
          connect(database, sql::Access::read)->run({"SHOW STATUS LIKE 'Ssl_cipher'"});
      return status.rows.at(0).text(1).empty() ? "plain" : "TLS";
    } catch (const sql::Error&) {
      return "error";
    }
  }

  const std::string real_home = back_end("HOME", "/");
  TempDir home;
};

}  // namespace

TEST_SUITE_BEGIN("drivers");

TEST_CASE_FIXTURE(TlsHome, "a MySQL client that asks for TLS gets it, or an error") {
  const std::string ours = home / "ours.pem";
  const std::string other = home / "other.pem";
  const Server secure("mariadb", {"--ssl-cert=" + ours, "--ssl-key=" + home / "ours.key",
                                  "--bind-address=127.0.0.1,127.0.0.2"});
  const Server plain("mariadb", {"--skip-ssl"});
  const std::string by_name = "mysql://root@localhost:" + std::to_string(secure.port()) + "/mysql";
  // Not 127.0.0.1, for which Connector/C 3.4 and later check no host name.
  const std::string by_number =
      "mysql://root@127.0.0.2:" + std::to_string(secure.port()) + "/mysql";
  write_file(home / "more.cnf", "[stockcas]\nssl-mode = REQUIRED\n");

  for (const std::string& lines : std::vector<std::string>{
           "ssl", "ssl=1", "ssl = ON  # always", "loose-ssl", "ssl-mode=REQUIRED",
           "ssl_mode = \"required\"", "tls-version=TLSv1.3", "ssl-ca=" + ours,
           "ssl-mode=VERIFY_CA\nssl-ca=" + ours, "ssl-mode=VERIFY_IDENTITY\nssl-ca=" + ours,
           "ssl-ca=" + ours + "\nssl-verify-server-cert", "skip-ssl\n[stockcas]\nssl",
           "!include " + home / "more.cnf"}) {
    CAPTURE(lines);
    CHECK(connection_to(by_name, lines) == "TLS");
    CHECK(connection_to(plain.address(), lines) == "error");
  }
  for (const std::string& query : std::vector<std::string>{
           "?ssl-mode=REQUIRED", "?ssl-ca=" + ours, "?ssl-mode=VERIFY_IDENTITY&ssl-ca=" + ours}) {
    CAPTURE(query);
    CHECK(connection_to(by_name + query,
                        "ssl-ca=" + ours + "\nssl-verify-server-cert=0\nskip-ssl") == "TLS");
    CHECK(connection_to(plain.address() + query) == "error");
  }

  // The certificate is checked as far as was asked.
  CHECK(connection_to(by_name, "ssl-verify-server-cert") == "error");
  CHECK(connection_to(by_name, "ssl-mode=VERIFY_CA") == "error");
  CHECK(connection_to(by_name, "ssl-mode=VERIFY_CA\nssl-ca=" + other) == "error");
  CHECK(connection_to(by_number, "ssl-mode=REQUIRED") == "TLS");
  CHECK(connection_to(by_number, "ssl-verify-server-cert\nssl-ca=" + ours) == "error");
  CHECK(connection_to(by_number + "?ssl-mode=VERIFY_IDENTITY", "ssl-ca=" + ours) == "error");
  CHECK(connection_to(by_name + "?ssl-ca=" + other, "ssl-ca=" + ours) == "error");

  // The other lines still count, and a slip of the pen is not taken as "no TLS".
  CHECK(connection_to(by_name, "ssl\npassword=wrong") == "error");
  CHECK(connection_to(plain.address(), "ssl-mode=REQUIERD") == "error");
  CHECK_THROWS_AS((void)connection_to(plain.address() + "?sslmode=require"), ConfigError);

  CHECK(connection_to(by_name, "ssl-mode=PREFERRED") == "TLS");
  CHECK(connection_to(plain.address(), "ssl-mode=PREFERRED") == "plain");
  CHECK(connection_to(plain.address(), "# ssl\n[mysqld]\nssl") == "plain");
  CHECK(connection_to(by_name + "?ssl-mode=DISABLED", "ssl-ca=" + ours) == "plain");
}

TEST_CASE_FIXTURE(TlsHome, "a MySQL client can log in with a certificate") {
  const std::string certificate = home / "other.pem";
  const std::string key = home / "other.key";
  const Server server("mariadb", {"--ssl-cert=" + home / "ours.pem",
                                  "--ssl-key=" + home / "ours.key", "--ssl-ca=" + certificate});
  server.run("CREATE USER shop@localhost REQUIRE X509");
  server.run("GRANT SELECT ON mysql.* TO shop@localhost");
  const std::string url = "mysql://shop@localhost:" + std::to_string(server.port()) + "/mysql";

  CHECK(connection_to(url, "ssl") == "error");
  CHECK(connection_to(url, "ssl-cert=" + certificate + "\nssl-key=" + key) == "TLS");
  CHECK(connection_to(url + "?ssl-cert=" + certificate + "&ssl-key=" + key) == "TLS");
}

TEST_CASE("a PostgreSQL client that asks for TLS gets no plain text") {
  const Server plain("postgres");
  const sql::Database database(plain.address() + "?sslmode=require", std::chrono::seconds(30));
  CHECK(contains(thrown<sql::Error>([&] { connect(database, sql::Access::read); }), "SSL"));
}

TEST_SUITE_END();
