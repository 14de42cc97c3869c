#pragma once

#include <stdexcept>

#include <stockcas/counter.hpp>

#include "counter/cell.hpp"

namespace stockcas::detail {

/// The only code that sees inside a Receipt.
struct Receipts {
  /// `quantity` is zero for a call that took nothing.
  static void issue(TakeResult& result, const std::string& sku, Quantity quantity,
                    std::uint64_t generation) {
    if (quantity > 0) result.receipt_.sku_ = sku;
    result.receipt_.quantity_ = quantity;
    result.receipt_.generation_ = generation;
  }

  /// Of the cell that the call saw, for `Op::renew`. Zero if it saw none.
  static std::uint64_t generation(const TakeResult& result) { return result.receipt_.generation_; }

  /// Shared by the receipt's copies.
  static std::shared_ptr<std::atomic<bool>> used(const Receipt& receipt) {
    return receipt.used_.share();
  }

  static CellRequest undo(const Receipt& receipt) {
    if (receipt.sku_.empty()) throw std::invalid_argument("the receipt is not from a take");
    return {Op::put_back, receipt.quantity_, receipt.generation_};
  }
};

}  // namespace stockcas::detail
