#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "sql/connection.hpp"

namespace stockcas::sql {

/// Statements that share a round trip, each with the code that reads its rows.
class Script {
 public:
  using ReadRow = std::function<void(const Row&)>;

  void add(Statement statement, ReadRow read_row = nullptr) {
    statements_.push_back(std::move(statement));
    readers_.push_back(std::move(read_row));
  }

  /// Leaves the script empty.
  void run(Connection& connection) {
    const std::vector<ReadRow> readers = std::exchange(readers_, {});
    const std::vector<Result> results = connection.run(std::exchange(statements_, {}));
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!readers[i]) continue;
      for (const Row& row : results[i].rows) readers[i](row);
    }
  }

 private:
  std::vector<Statement> statements_;
  std::vector<ReadRow> readers_;
};

}  // namespace stockcas::sql
