#pragma once

// What the benchmark needs from a way of selling. Every buyer asks for one unit.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/ids.hpp>

namespace stockbench {

using Clock = std::chrono::steady_clock;

/// Longer than any wait on a working server, so that a slow scheme shows as slow, not as failing.
inline constexpr std::chrono::seconds patience{30};

/// Where one run keeps its stock.
struct Site {
  std::string cache{};     ///< Empty if the scheme uses none.
  std::string database{};  ///< Likewise.
  std::string prefix{};    ///< Starts every key and table name.
  /// The last one is for warming up, and is not counted.
  std::vector<stockcas::Line> stock{};
  std::size_t connections = 0;  ///< In each process, for a scheme that pools them.
  bool first_attempt = false;   ///< For an Inventory.

  [[nodiscard]] std::size_t warm_up_sku() const { return stock.size() - 1; }
  [[nodiscard]] std::string key(std::size_t sku) const { return prefix + stock[sku].sku; }
};

/// The stock as the servers hold it. It is used before the workers are forked and after they have
/// ended, and keeps no thread or connection in between. Failures are exceptions.
class Store {
 public:
  virtual ~Store() = default;

  virtual void fill() = 0;
  /// The units left of one SKU after another.
  virtual std::vector<stockcas::Quantity> left() = 0;
  /// The orders on record, if the scheme records any.
  virtual std::optional<std::int64_t> orders() { return std::nullopt; }
  /// Removes whatever `fill` made, even if it stopped halfway.
  virtual void clear() = 0;
};

enum class Answer { sold, insufficient, failed, in_doubt };

struct Call {
  std::size_t sku = 0;
  Answer answer = Answer::failed;
  Clock::time_point answered{};
};

/// One thread's way to sell. A peer whose connection breaks throws, which ends the benchmark.
class Seller {
 public:
  virtual ~Seller() = default;

  /// Returns once every call has its answer.
  virtual void serve(std::span<Call> calls) = 0;

  /// Races that this thread lost, where the Shop does not count them.
  std::uint64_t conflicts = 0;
};

/// A seller that waits for each answer before it asks again.
class BlockingSeller : public Seller {
 public:
  void serve(std::span<Call> calls) final {
    for (Call& call : calls) {
      call.answer = sell(call.sku);
      call.answered = Clock::now();
    }
  }

 private:
  virtual Answer sell(std::size_t sku) = 0;
};

struct Effort {
  std::uint64_t conflicts = 0;
  std::uint64_t sql_statements = 0;
};

/// What the threads of one process share. It outlives its sellers.
class Shop {
 public:
  virtual ~Shop() = default;

  /// Thread-safe. `id` is unique among all threads of all processes.
  virtual std::unique_ptr<Seller> seller(std::size_t id) = 0;
  /// Totals so far.
  [[nodiscard]] virtual Effort effort() const { return {}; }
};

/// For a scheme whose threads share nothing.
template <class OwnSeller>
class UnsharedShop final : public Shop {
 public:
  explicit UnsharedShop(const Site& site) : site_(site) {}
  std::unique_ptr<Seller> seller(std::size_t) override {
    return std::make_unique<OwnSeller>(site_);
  }

 private:
  const Site& site_;
};

/// Sorts after every other order id, so that a store can leave the warm-up out of its count.
inline constexpr char warm_up_mark = 'w';

/// One thread's order ids.
class OrderIds {
 public:
  OrderIds(const Site& site, std::size_t seller)
      : warm_up_sku_(site.warm_up_sku()), stem_(std::to_string(seller) + "-") {}

  std::string next(std::size_t sku) {
    return (sku == warm_up_sku_ ? warm_up_mark : 'o') + stem_ + std::to_string(++count_);
  }

 private:
  std::size_t warm_up_sku_;
  std::string stem_;
  std::uint64_t count_ = 0;
};

}  // namespace stockbench
