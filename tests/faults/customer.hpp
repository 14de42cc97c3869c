#pragma once

// The workload: what one thread of a buyer process asks for.

#include <functional>
#include <string>

#include "faults/dice.hpp"
#include "faults/ledger.hpp"

namespace faults {

/// Some SKUs that never run out, some that keep selling out, and some with a per-buyer limit.
const Catalogue& catalogue();

class Customer {
 public:
  using Send = std::function<Answer(const Request&)>;

  /// `name` is unique in the run, and starts each id that this customer makes up.
  Customer(std::uint64_t seed, std::string name, Send send)
      : seed_(seed), name_(std::move(name)), send_(std::move(send)), dice_(seed, name_) {}

  /// One restock, or one order and what becomes of it.
  void visit();
  /// One attempt to buy up what is left of `sku`.
  void clear(const std::string& sku);

 private:
  std::string new_id() { return name_ + "-" + std::to_string(++ids_); }
  Request shared_order();
  void after_hold(const Request& order);
  void after_sale(const Request& order);
  Answer insist(Request request);

  std::uint64_t seed_;
  std::string name_;
  Send send_;
  Dice dice_;
  std::uint64_t ids_ = 0;
  std::int64_t appetite_ = 1;
};

}  // namespace faults
