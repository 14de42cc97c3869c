#pragma once

#include <mysql.h>

#include <chrono>
#include <memory>

#include "core/url.hpp"

namespace stockcas::sql {

using MysqlHandle = std::unique_ptr<MYSQL, decltype(&mysql_close)>;

/// Logs in with the TLS that the URL and the option files ask for, or throws an Error. `patience`
/// is for the login, and `reply_seconds` for each later reply. A bad option is a ConfigError.
MysqlHandle log_in(const detail::Url& url, std::chrono::milliseconds patience,
                   unsigned reply_seconds);

}  // namespace stockcas::sql
