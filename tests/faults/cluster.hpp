#pragma once

#include <memory>
#include <string>

#include "support/servers.hpp"

namespace faults {

/// A database server that, for the time of a failover, has a synchronous standby.
class Cluster {
 public:
  /// `kind` is "postgres", "mariadb" or "mysql".
  static std::unique_ptr<Cluster> start(const std::string& kind);
  virtual ~Cluster() = default;

  [[nodiscard]] support::Server& primary() const { return *primary_; }

  /// Returns once the standby has every commit, and later ones wait for it.
  virtual void add_standby() = 0;
  /// The standby hears nothing more, so commits wait for ever, even after a restart.
  virtual void cut_off_standby() = 0;
  [[nodiscard]] virtual bool has_waiting_commit() const = 0;
  /// Kills the primary. The standby takes its place, and its commits wait for nobody.
  virtual void fail_over() = 0;

 protected:
  std::unique_ptr<support::Server> primary_;
  std::unique_ptr<support::Server> standby_;
};

}  // namespace faults
