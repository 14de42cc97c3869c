#pragma once

#include <array>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "faults/actor.hpp"
#include "faults/cluster.hpp"
#include "faults/recorder.hpp"
#include "faults/tap.hpp"
#include "faults/wire.hpp"
#include "support/database.hpp"
#include "support/servers.hpp"

namespace faults {

/// How long the run waits for something that must happen. It is far longer than any stall.
inline constexpr std::chrono::seconds patience{120};

/// A place for one process, which is refilled when that is killed.
struct Seat {
  Role role{};
  std::optional<Wire> wire{};  // for a buyer, unless the database is SQLite
  std::optional<support::Process> process{};
};

/// The servers and processes of one run, all its own. For use by one thread.
class Stage {
 public:
  /// Starts the servers, seeds the stock, and starts the sale.
  Stage(const std::string& database_kind, std::uint64_t seed);

  /// Starts a process, under a name that none has had. It inherits the last one's open calls.
  void fill(Seat& seat);
  /// Throws if it had already failed.
  void kill(Seat& seat);
  void give_cue(const std::string& cue, const std::string& content = {}) const;
  void withdraw_cue(const std::string& cue) const;

  /// Kills the primary, promotes the standby, and sends every process to it.
  void fail_over();

  std::vector<Seat*> filled_seats();
  /// Throws if a process has ended by itself.
  void require_alive();
  /// With no more faults or repairs, lets everybody buy what is left and the consumer empty the
  /// outbox, and stops them. It stops them too if the sale has not ended after `patience`.
  void sell_out();

 private:
  support::TempDir directory_;
  int processes_ = 0;

  [[noreturn]] void fail(const Seat& seat, const std::string& what) const;

 public:
  Recorder recorder{directory_ / "history"};
  std::list<support::Server> caches;  // three of memcached, and then one of Redis
  Tap tap;
  std::unique_ptr<Cluster> cluster;     // nothing for SQLite
  std::optional<support::Proxy> front;  // an address that follows the primary through a failover
  std::optional<support::Database> database;
  std::array<Seat, buyer_count> buyers;
  std::array<Seat, shopkeeper_count> shopkeepers;
  std::array<Seat, taker_count> takers;
  Seat caretaker;
  Seat consumer;
  Seat stranger;  // a buyer with its own idea of the cache servers; mostly empty
};

}  // namespace faults
