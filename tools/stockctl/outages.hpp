#pragma once

#include <set>
#include <string>

#include <stockcas/audit.hpp>

#include "stockctl/output.hpp"

namespace stockctl {

/// Gives one line for each cache server that is down, however many SKUs it has.
class Outages {
 public:
  /// Whether the SKU's server is down.
  bool note(const stockcas::StockLevel& level) {
    if (exit_for(level.cache) != Exit::unavailable) return false;
    causes_.insert(level.cache.detail().empty() ? "the cache did not answer in time"
                                                : level.cache.detail());
    return true;
  }

  [[nodiscard]] Exit report() const {
    for (const std::string& cause : causes_) warn(cause);
    return causes_.empty() ? Exit::done : Exit::unavailable;
  }

 private:
  std::set<std::string> causes_;
};

}  // namespace stockctl
