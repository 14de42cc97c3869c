#pragma once

// The workload: what one thread of a buyer process asks for.

#include <deque>
#include <functional>
#include <string>

#include "faults/dice.hpp"
#include "faults/ledger.hpp"

namespace faults {

/// Some SKUs that never run out and some that keep selling out, both with and without a per-buyer
/// limit, and some that swing between the two. Some have opening hours, and the back office writes
/// straight to the rows of others.
const Catalogue& catalogue();
inline bool is_timed(const std::string& sku) { return sku.starts_with("TIMED"); }

class Customer {
 public:
  using Send = std::function<Answer(const Request&)>;

  /// `name` is unique in the run, and starts each id that this customer makes up.
  Customer(std::uint64_t seed, std::string name, Send send)
      : seed_(seed), name_(std::move(name)), send_(std::move(send)), dice_(seed, name_) {}

  /// One correction of the stock, or one order and what becomes of it.
  void visit();
  /// Nearly always one order of plentiful SKUs, and its confirm or cancel. A batch takes a single
  /// round trip only if all its calls are like these.
  void visit_simply();
  /// Repeats an order that a process was placing when it was killed.
  void take_over(Request order);
  /// One attempt to buy up what is left of `sku`.
  void clear(const std::string& sku);

 private:
  /// A calm call seldom has a short deadline or a needless repeat. Either would send its whole
  /// batch down the locked path.
  enum class Manner { erratic, calm };

  std::string new_id() { return name_ + "-" + std::to_string(++ids_); }
  void correct_stock();
  void write_behind_inventory();
  void come_back();
  Request shared_order();
  void after_hold(const Request& order);
  void pay(const std::string& id, const Cart& cart);
  void after_sale(const std::string& id, const Cart& cart);
  Answer ask(Request request, Manner manner = Manner::erratic);

  std::uint64_t seed_;
  std::string name_;
  Send send_;
  Dice dice_;
  std::uint64_t ids_ = 0;
  Request last_order_;
  std::deque<Request> past_orders_;
  int setbacks_ = 0;  // retryable answers in a row
  std::int64_t appetite_ = 1;
};

}  // namespace faults
