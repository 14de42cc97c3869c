#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "faults/client.hpp"
#include "faults/dice.hpp"
#include "faults/tables.hpp"

namespace faults {

/// The transactions that a shop runs on a connection of its own. For use by one thread.
///
/// Now and then one is slow, is `rolled_back` just before its commit, or commits and reports that
/// it is in doubt. After an error it is `rolled_back`, or in doubt if that came from the commit.
class OwnSql {
 public:
  OwnSql(std::string location, Dice dice) : location_(std::move(location)), dice_(dice) {}

  /// Inserts an order and takes its cart from the goods. Refusals: `duplicate` and `insufficient`.
  Answer sell(const Request& request);
  /// The back office's relative, guarded UPDATE. Refusal: `insufficient`.
  Answer adjust(const Books& books, const Request& request);
  /// Inserts a payment, and confirms the hold with it. Refusal: `not_live`.
  Answer pay(const std::string& order, const std::vector<std::string>& confirm_sql);

 private:
  /// Commits if `work` says "applied".
  Answer transact(const std::function<Answer()>& work);
  Answer move_stock(const Books& books, const Request& request, int sign);

  std::string location_;
  Dice dice_;
  std::unique_ptr<Client> client_;  // opened on demand
};

}  // namespace faults
