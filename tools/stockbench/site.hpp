#pragma once

// A load, and what the benchmark needs from a way of selling under it. A failure to reach a server
// is an exception.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/ids.hpp>

#include "core/url.hpp"

namespace stockbench {

using Clock = std::chrono::steady_clock;

/// Longer than any wait on a working server, so that a slow scheme shows as slow, not as failing.
inline constexpr std::chrono::seconds patience{30};

/// More units than any run can sell.
inline constexpr std::int64_t plenty = 1'000'000'000'000;

/// Who buys what, and from how far away.
struct Shape {
  std::size_t processes = 1;
  std::size_t threads = 64;     ///< In each process.
  double round_trip_ms = 0;     ///< Added between each process and each server.
  std::size_t skus = 1;         ///< Each buyer picks at random.
  std::size_t cart = 1;         ///< Each buyer takes one unit of this many SKUs.
  std::int64_t stock = plenty;  ///< Of each SKU.
  std::size_t in_flight = 256;  ///< For each thread of a pipelined scheme.
  std::uint64_t buyers = 0;     ///< If 0, they keep coming until the time is up.
  bool first_attempt = false;
  bool payments = false;  ///< A shop's own transaction has a third statement, for the payment.
  /// Each thread buys until it is refused. The rate is the sales over the time to the last one.
  bool sell_out = false;
  /// More processes, which are not timed. Each buys about five times a second.
  std::size_t neighbours = 0;
};

/// Schemes that are compared under one shape.
struct Load : Shape {
  std::string section;  ///< The heading of the table that it is printed in.
  std::string name;
  std::vector<std::string> schemes;
};

/// A server's URL, or memcached's HOST:PORT. A port that is left out is the usual one for its kind.
inline stockcas::detail::Url address_of(const std::string& server) {
  const bool bare = server.find("://") == std::string::npos;
  stockcas::detail::Url url = stockcas::detail::parse_url(bare ? "memcached://" + server : server);
  const bool redis = server.starts_with("redis"), postgres = server.starts_with("post");
  url.port = url.port.value_or(bare ? 11211 : redis ? 6379 : postgres ? 5432 : 3306);
  return url;
}

struct Scheme;

/// Where one run keeps its stock. It outlives the Store and the Shop that are made from it.
struct Site {
  const Scheme& scheme;
  const Load& load;
  std::string cache{};          ///< Empty if the scheme uses none.
  std::string database{};       ///< Likewise.
  std::size_t connections = 0;  ///< In each process, for a scheme that pools them.
  std::string prefix{};         ///< Starts every key and table name.
  /// The load's SKUs, then spare ones for warming up and for making trouble, which are not counted.
  std::vector<stockcas::Line> stock{};
  /// The clock starts no sooner. Store::fill sets it if something is to happen at that moment.
  Clock::time_point not_before{};

  /// The name of the spare SKU number `i`.
  [[nodiscard]] const std::string& spare(std::size_t i) const { return stock[load.skus + i].sku; }
  [[nodiscard]] std::string key(std::size_t sku) const { return prefix + stock[sku].sku; }
};

/// The stock as the servers hold it. It is used before the workers are forked and after they have
/// ended, and keeps no thread or connection in between.
struct Store {
  void (*fill)(Site&);
  /// The units left of each of the load's SKUs.
  std::vector<stockcas::Quantity> (*left)(const Site&);
  /// Removes whatever `fill` made, even if it stopped halfway.
  void (*clear)(const Site&);
  /// The number of orders on record for the load's SKUs, if the scheme records any.
  std::int64_t (*orders)(const Site&) = nullptr;
};

enum class Answer { sold, insufficient, contended, failed, in_doubt };

struct Call {
  std::vector<std::size_t> skus;  ///< Indexes of Site::stock. Only a cart has more than one.
  Answer answer = Answer::failed;
  Clock::time_point answered{};
};

/// One thread's way to sell. It returns once every call has its answer.
using Seller = std::function<void(std::span<Call>)>;

/// A seller that waits for the answer from `sell(call)` before it asks again.
template <class Sell>
Seller one_by_one(Sell sell) {
  return [sell](std::span<Call> calls) mutable {
    for (Call& call : calls) {
      call.answer = sell(call);
      call.answered = Clock::now();
    }
  };
}

struct Effort {
  std::uint64_t conflicts = 0;
  std::uint64_t sql_statements = 0;
  std::uint64_t sql_transactions = 0;  ///< The shop's own.
};

/// What the threads of one process share.
struct Shop {
  /// Called on each thread, with an id that is unique among all threads of all processes.
  std::function<Seller(std::size_t id)> seller;
  /// Totals so far.
  std::function<Effort()> effort = [] { return Effort(); };
  /// If set, it runs on a thread of its own, and makes trouble for the sellers until `stop`.
  std::function<void(Clock::time_point stop)> disturb{};
};

/// One thread's order ids. Orders for spare SKUs start with "w", and the others with "o".
struct OrderIds {
  const Site& site;
  std::size_t seller;
  std::uint64_t count = 0;

  std::string next(const Call& call) {
    const char* mark = call.skus[0] < site.load.skus ? "o" : "w";
    return mark + std::to_string(seller) + "-" + std::to_string(++count);
  }
};

}  // namespace stockbench
