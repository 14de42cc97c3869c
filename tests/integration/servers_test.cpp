// What is particular to memcached, or to Redis.

#include "support/checks.hpp"
#include "support/proxy.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

std::string ask(const std::string& address, const std::string& request) {
  const auto [host, port] = host_and_port(address);
  const Socket socket = Socket::connect(host, port);
  socket.send(request);
  return socket.receive();
}

}  // namespace

TEST_SUITE_BEGIN("servers");

TEST_CASE("a plain SKU has a readable key and cell") {
  const CounterOptions options = cache_options();
  REQUIRE(Counter(options).load("PHONE-128", 500).applied());
  CHECK(contains(ask(options.servers[0], "get " + options.key_prefix + "PHONE-128\r\n"),
                 " qty=500 "));
}

TEST_CASE("a corrupt cell sells nothing until load replaces it with a new generation") {
  const CounterOptions options = cache_options();
  Counter counter(options);
  REQUIRE(counter.load("A", 5).applied());
  const TakeResult before = counter.take("A", 1);
  REQUIRE(ask(options.servers[0], "set " + options.key_prefix + "A 0 0 2\r\n99\r\n") ==
          "STORED\r\n");
  CHECK(counter.take("A", 1).reason() == Reason::corrupt);
  CHECK(counter.raise_to("A", 9).reason() == Reason::corrupt);
  CHECK(counter.load("A", 5).applied());
  CHECK(counter.put_back(before.receipt()).reason() == Reason::stale_receipt);
}

TEST_CASE("memcached without cas is misconfigured, and sells nothing") {
  const Server server("memcached", {"-C"});
  const CounterOptions options = cache_options(server.address());
  const Outcome ping = Counter(options).ping();
  CHECK(ping.reason() == Reason::misconfigured);
  CHECK(contains(ping.detail(), "-C"));
  Counter counter(options);
  (void)counter.load("A", 5);
  CHECK(counter.take("A", 1).reason() == Reason::misconfigured);
  CHECK(contains(ask(server.address(), "get " + options.key_prefix + "A\r\n"), " qty=5 "));
}

TEST_CASE("after a restart between gets and cas, the old token does not overwrite the new cell") {
  Server server("memcached");
  CounterOptions options = cache_options(server.address());
  Counter direct(options);
  REQUIRE(direct.load("A", 100).applied());
  Proxy proxy(server.address());
  options.servers = {proxy.address()};
  Counter counter(options);

  Latch read;
  Latch reloaded;
  proxy.once("qty=", [&] {
    read.open();
    reloaded.wait();
    return Fate::pass;
  });
  std::future<TakeResult> take = std::async([&] { return counter.take("A", 1); });
  read.wait();
  server.restart();
  CHECK(direct.load("A", 7).applied());  // tokens start over, so this cell has the old one's
  reloaded.open();
  CHECK(take.get().effect() == Effect::in_doubt);
  CHECK(counter.peek("A").available() == 7);
}

TEST_CASE("a memcached at its connection limit is unavailable, not empty") {
  const Server server("memcached", {"--conn-limit=40", "--threads=1"});
  const CounterOptions options = cache_options(server.address());
  Counter loader(options);  // stays connected: a close that is seen late would free a place
  REQUIRE(loader.load("A", 5).applied());
  std::vector<Socket> crowd;
  for (int i = 0; i < 60; ++i)
    crowd.push_back(Socket::connect("127.0.0.1", std::to_string(server.port())));
  CHECK(Counter(options).take("A", 1).reason() == Reason::unavailable);
}

TEST_CASE("a full memcached that may not evict refuses the write, and says so") {
  const Server server("memcached", {"--disable-evictions", "--memory-limit=2"});
  Counter counter(cache_options(server.address()));
  StockResult result;
  for (int i = 0; (result = counter.load(std::to_string(1'000'000 + i), 5)).applied(); ++i)
    continue;
  CHECK(result.effect() == Effect::not_applied);
  CHECK(contains(result.detail(), "out of memory"));
}

TEST_CASE("memcached is reached over a unix socket") {
  const TempDir dir;
  const Process server(
      {SERVER_SCRIPT, "memcached", dir / "", "0", "--unix-socket=" + dir / "socket"}, {});
  Counter counter(cache_options(dir / "socket"));
  REQUIRE(eventually([&] { return counter.load("A", 2).applied(); }));
  CHECK(counter.take("A", 2).available() == 0);
}

TEST_CASE("memcached is reached over IPv6") {
  REQUIRE_MESSAGE(contains(read_file("/proc/net/if_inet6"), "00000000000000000000000000000001"),
                  "this machine or container has no IPv6 loopback address, ::1");
  const Server server("memcached", {"--listen=::1"});
  Counter counter(cache_options("[::1]:" + std::to_string(server.port())));
  REQUIRE(eventually([&] { return counter.load("A", 2).applied(); }));
  CHECK(counter.take("A", 2).available() == 0);
}

TEST_CASE("memcached takes a login, and says when it wants one") {
  const TempDir dir;
  write_file(dir / "users", "shop:p@ss\n");
  const Server server("memcached", {"--auth-file=" + dir / "users"});
  const auto open = [&](const std::string& login) {
    return Counter(cache_options("memcached://" + login + server.address()));
  };
  Counter counter = open("shop:p%40ss@");
  CHECK(counter.load("A", 2).applied());
  CHECK(counter.take("A", 2).available() == 0);

  const Outcome wrong = open("shop:secret@").ping();
  CHECK(wrong.reason() == Reason::misconfigured);
  CHECK(contains(wrong.detail(), "login was refused"));
  CHECK(!contains(wrong.detail(), "secret"));
  const Outcome without = open("").take("A", 1);
  CHECK(without.reason() == Reason::misconfigured);
  CHECK(contains(without.detail(), "memcached://user:password@"));
}

TEST_CASE("a memcached that wants no login does not keep the password") {
  const Server server("memcached");
  CHECK(Counter(cache_options("memcached://shop:secret@" + server.address())).ping().applied());
  CHECK(ask(server.address(), "get login\r\n") == "END\r\n");
}

TEST_CASE("a server that wants TLS is named as such, and is reached through stunnel") {
  const TempDir dir;
  const std::string cert = dir / "cert.pem";
  const std::string key = dir / "key.pem";
  REQUIRE(run({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
               "-nodes", "-subj", "/CN=cache", "-keyout", key, "-out", cert})
              .code == 0);
  const Server server("memcached",
                      {"--enable-ssl", "-o", "ssl_chain_cert=" + cert + ",ssl_key=" + key});
  CHECK(contains(Counter(cache_options(server.address())).ping().detail(), "TLS"));
  const std::string tls_port = std::to_string(free_port());
  const Server redis("redis", {"--tls-port", tls_port, "--tls-cert-file", cert, "--tls-key-file",
                               key, "--tls-ca-cert-file", cert});
  CHECK(eventually([&] {
    return contains(Counter(cache_options("redis://127.0.0.1:" + tls_port)).ping().detail(), "TLS");
  }));

  write_file(dir / "stunnel.conf",
             "foreground = yes\n[memcached]\nclient = yes\naccept = " + dir / "socket" +
                 "\nconnect = " + server.address() + "\nCAfile = " + cert +
                 "\nverifyChain = yes\ncheckHost = cache\n");
  const Process stunnel({"stunnel", dir / "stunnel.conf"}, {});
  Counter counter(cache_options(dir / "socket"));
  REQUIRE(eventually([&] { return counter.load("A", 2).applied(); }));
  CHECK(counter.take("A", 2).available() == 0);
}

TEST_CASE("Redis takes a password and a database, and the password is never repeated") {
  const Server server("redis", {"--requirepass", "p@ss"});
  const std::string place = "127.0.0.1:" + std::to_string(server.port());
  auto open = [options = cache_options(place)](const std::string& url) mutable {
    options.servers = {url};
    return Counter(options);
  };
  CHECK(open("redis://:p%40ss@" + place + "/3").load("A", 1).applied());
  CHECK(open("redis://:p%40ss@" + place).peek("A").reason() == Reason::not_seeded);
  CHECK(open("redis://" + place).peek("A").reason() == Reason::misconfigured);
  const Outcome wrong = open("redis://:secret@" + place).ping();
  CHECK(wrong.reason() == Reason::misconfigured);
  CHECK(!contains(wrong.detail(), "secret"));
}

TEST_CASE("a Redis at its client limit is unavailable, and has not refused the login") {
  const Server server("redis", {"--requirepass", "secret", "--maxclients", "1"});
  const std::string place = "127.0.0.1:" + std::to_string(server.port());
  Counter first(cache_options("redis://:secret@" + place));
  REQUIRE(eventually([&] { return first.load("A", 1).applied(); }));
  for (const std::string& url : {"redis://:secret@" + place, "redis://" + place + "/3"}) {
    // Redis closes the connection at once, so its words are not always read.
    CHECK(eventually([&] {
      const StockResult result = Counter(cache_options(url)).peek("A");
      REQUIRE(result.reason() == Reason::unavailable);
      return contains(result.detail(), "max number of clients");
    }));
  }
}

TEST_CASE("a Redis that refuses a command of the transaction leaves the cell as it was") {
  const Server server("redis");
  const CounterOptions options = cache_options(server.address());
  Counter counter(options);
  REQUIRE(counter.load("A", 5).applied());
  std::string command;
  SUBCASE("MULTI") { command = "multi"; }
  SUBCASE("SET") { command = "set"; }
  SUBCASE("EXEC") { command = "exec"; }
  REQUIRE(ask(server.address(), "ACL SETUSER default -" + command + "\r\n") == "+OK\r\n");
  const TakeResult result = counter.take("A", 1);
  CHECK(result.effect() == Effect::not_applied);
  CHECK(contains(result.detail(), "NOPERM"));
  CHECK(counter.peek("A").available() == 5);
  CHECK(counter.peek("A").available() == 5);
}

TEST_CASE("a Redis key of another type is a corrupt cell") {
  const CounterOptions options = cache_options(shared_server("redis"));
  REQUIRE(ask(options.servers[0], "LPUSH " + options.key_prefix + "A x\r\n") == ":1\r\n");
  Counter counter(options);
  CHECK(counter.take("A", 1).reason() == Reason::corrupt);
  CHECK(counter.load("A", 1).applied());
}

TEST_SUITE_END();
