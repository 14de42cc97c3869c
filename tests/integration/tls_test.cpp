// Asking for TLS, in the URL or in ~/.my.cnf, gives TLS or an error.

#include <list>

#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "support/proxy.hpp"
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

/// Shared, because starting one takes seconds.
const Server& mysql_without_tls() {
  static const Server server("mariadb", {oracle_mysql() ? "--tls-version=" : "--skip-ssl"});
  return server;
}

/// The URL of a new user, whose password the server has not cached yet.
std::string with_new_user(const std::string& address, const std::string& password) {
  const std::string user = unique_name();
  mysql_without_tls().run("CREATE USER " + user + "@localhost IDENTIFIED BY '" + password + "'");
  mysql_without_tls().run("GRANT SELECT ON mysql.* TO " + user + "@localhost");
  return "mysql://" + user + ":" + password + address.substr(address.find('@'));
}

/// Keeps all that clients send to the server without TLS.
struct Wiretap {
  Wiretap() {
    proxy.script([this](std::string_view request) {
      const std::lock_guard lock(mutex);
      bytes += request;
      return Fate::pass;
    });
  }
  std::string take() {
    const std::lock_guard lock(mutex);
    return std::exchange(bytes, {});
  }

  std::mutex mutex;
  std::string bytes;
  Proxy proxy{mysql_without_tls().address()};
};

}  // namespace

TEST_SUITE_BEGIN("drivers mysql");

TEST_CASE_FIXTURE(TlsHome, "a MySQL client that asks for TLS gets it, or an error") {
  const std::string ours = home / "ours.pem";
  const std::string other = home / "other.pem";
  const Server secure("mariadb", {"--ssl-cert=" + ours, "--ssl-key=" + home / "ours.key",
                                  "--bind-address=127.0.0.1,127.0.0.2"});
  const Server& plain = mysql_without_tls();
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
  CHECK(connection_to(by_number, "ssl-mode=VERIFY_CA\nssl-ca=" + other) == "error");
  CHECK(connection_to(by_number, "ssl-mode=REQUIRED") == "TLS");
  CHECK(connection_to(by_number, "ssl-verify-server-cert\nssl-ca=" + ours) == "error");
  CHECK(connection_to(by_number + "?ssl-mode=VERIFY_IDENTITY", "ssl-ca=" + ours) == "error");
  CHECK(connection_to(by_name + "?ssl-ca=" + other, "ssl-ca=" + ours) == "error");

  // The other lines still count, and a slip of the pen is not taken as "no TLS".
  CHECK(connection_to(by_name, "ssl\npassword=wrong") == "error");
  CHECK(connection_to(by_name, "ssl\nrestricted-auth=client_ed25519") == "error");
  CHECK(connection_to(by_name,
                      "ssl\nrestricted-auth=mysql_native_password,caching_sha2_password") == "TLS");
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

TEST_CASE_FIXTURE(TlsHome, "a MySQL client that requires TLS tells a server without it nothing") {
  Wiretap tap;
  for (const std::string& query : std::vector<std::string>{
           "?ssl-mode=REQUIRED", "?ssl-mode=VERIFY_CA", "?ssl-mode=VERIFY_IDENTITY",
           "?ssl-mode=VERIFY_CA&ssl-ca=" + home / "ours.pem"}) {
    CAPTURE(query);
    const TableOptions options{.database = with_new_user(tap.proxy.address(), "sesame") + query};
    const std::string message = thrown<Error>([&] { StockTable table(options); });
    CHECK((contains(message, "does not offer") || contains(message, "does not support")));
    CHECK(tap.take().size() == 0);
  }
}

TEST_CASE_FIXTURE(TlsHome, "nor does it tell one that has neither TLS nor login plugins") {
  std::string greeting =
      Socket::connect("127.0.0.1", std::to_string(mysql_without_tls().port())).receive();
  // CLIENT_PLUGIN_AUTH, in the upper half of the capabilities that follow the server's version.
  greeting.at(greeting.find('\0', 5) + 19) &= ~0x08;
  greeting.resize(greeting.rfind('\0', greeting.size() - 2) + 1);  // without the plugin's name
  greeting[0] = static_cast<char>(greeting.size() - 4);
  const Socket listener = Socket::listen();
  auto heard = std::async(std::launch::async, [&] {
    const Socket client = listener.accept();
    client.send(greeting);
    return client.receive();
  });
  CHECK(connection_to(with_port(mysql_without_tls().address(), listener.port()), "ssl") == "error");
  CHECK(heard.get().size() == 0);
}

TEST_CASE_FIXTURE(TlsHome, "a MySQL client that only prefers TLS does not show its password") {
  Wiretap tap;
  for (const std::string& lines : {std::string(), "ssl-ca=" + home / "ours.pem"}) {
    const std::string url = with_new_user(tap.proxy.address(), "sesame") + "?ssl-mode=PREFERRED";
    CHECK(connection_to(url, lines) == "plain");
    const std::string sent = tap.take();
    CHECK(contains(sent, "Ssl_cipher"));
    CHECK(!contains(sent, "sesame"));
  }
}

TEST_CASE_FIXTURE(TlsHome, "a wrong CA file does not get the host banned, and a right one works") {
  const Server server("mariadb",
                      {"--ssl-cert=" + home / "ours.pem", "--ssl-key=" + home / "ours.key"});
  const Database db("mariadb", server.address());
  init(db.options());
  const std::string ca = home / "ca.pem";
  const auto failure = [&]() -> std::string {
    try {
      const StockTable table({.database = read_file(home / "url")});
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  };

  // These are forked before the proxy has threads, or one could inherit a sanitizer's lock.
  write_file(ca, read_file(home / "other.pem"));
  std::list<Process> shops;
  for (int i = 0; i < 10; ++i) {
    shops.emplace_back([&] {
      if (!eventually([&] { return std::filesystem::exists(home / "go"); })) return 100;
      std::atomic<int> connected = 0;
      in_threads(12, [&](int) {
        for (int tries = 0; tries < 5; ++tries) {
          connected += failure().empty() ? 1 : 0;
          std::this_thread::sleep_for(std::chrono::milliseconds(100));
        }
      });
      return connected.load();
    });
  }
  // The server bans no loopback client, so the proxy counts the handshakes that it would count.
  const Proxy proxy(db.location());
  write_file(home / "url", "mysql://root@localhost:" + host_and_port(proxy.address()).second + "/" +
                               db.name() + "?ssl-mode=VERIFY_CA&ssl-ca=" + ca);
  write_file(home / "go", "");
  for (Process& shop : shops) CHECK(shop.wait() == 0);
  CHECK(contains(failure(), "certificate"));
  CHECK(proxy.connections() < 40);

  write_file(ca, read_file(home / "ours.pem"));
  CHECK(failure().empty());
}

TEST_CASE_FIXTURE(TlsHome, "a MySQL client does not pause after handshakes that were only cut") {
  Proxy proxy(mysql_without_tls().address());
  proxy.script([](auto) { return Fate::cut_request; });
  for (int i = 0; i < 3; ++i) CHECK(connection_to(proxy.address(), "skip-ssl") == "error");
  proxy.script(nullptr);
  CHECK(connection_to(proxy.address(), "skip-ssl") == "plain");
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("drivers");

TEST_CASE("a PostgreSQL client that asks for TLS gets no plain text") {
  const Server plain("postgres");
  const sql::Database database(plain.address() + "?sslmode=require", std::chrono::seconds(30));
  CHECK(contains(thrown<sql::Error>([&] { connect(database, sql::Access::read); }), "SSL"));
}

TEST_SUITE_END();
