#pragma once

// What the three drivers share.

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/text.hpp"
#include "sql/connection.hpp"

namespace stockcas::sql {

std::unique_ptr<Connection> connect_sqlite(const Database& database, Access access);
std::unique_ptr<Connection> connect_postgres(const Database& database);
std::unique_ptr<Connection> connect_mysql(const Database& database);

/// Waits for `events` on a socket. False if the time ran out.
bool wait_for_socket(int socket, short events, std::chrono::milliseconds timeout);

/// `text` with each `?` outside quotes replaced by what `append(result, index)` adds.
std::string fill_placeholders(std::string_view text,
                              const std::function<void(std::string&, std::size_t)>& append);

/// Prepared statements by their text. Each batch size has its own, so the cache needs a bound.
template <class Handle>
struct Prepared {
  [[nodiscard]] bool full() const { return handles.size() >= 256 || values >= 100'000; }
  Handle& add(const Statement& statement, Handle handle) {
    values += statement.values.size();
    return handles.emplace(statement.text, std::move(handle)).first->second;
  }

  detail::StringMap<Handle> handles;
  std::size_t values = 0;
};

}  // namespace stockcas::sql
