#pragma once

// From the operator's text to the library's values, and back. Bad text throws
// std::invalid_argument.

#include <chrono>
#include <functional>
#include <iosfwd>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <fmt/format.h>

#include <stockcas/inventory.hpp>

#include "stockctl/commands.hpp"

namespace stockctl {

template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

std::vector<std::string> split_list(std::string_view text);
std::vector<stockcas::Line> parse_lines(std::span<const std::string> pairs);
stockcas::Quantity parse_quantity(std::string_view text, std::string_view what);
/// A number of seconds, or a number with a unit: 500ms, 15m, 2h, 30d.
std::chrono::milliseconds parse_duration(const Arguments& arguments, std::string_view option);
/// Gives the time that "now" stands for. Rules and orders go by the database's clock, not by ours.
using Now = std::function<stockcas::Time()>;
/// RFC 3339 with an offset, or "now".
stockcas::Time parse_time(const Arguments& arguments, std::string_view option, const Now& now);
std::optional<stockcas::Time> optional_time(const Arguments& arguments, std::string_view option,
                                            const Now& now);
std::string format_time(stockcas::Time time);

std::ifstream open_file(const std::string& path);

stockcas::CounterOptions cache_options(const Arguments& arguments);
stockcas::TableOptions table_options(const Arguments& arguments);

/// `text` with the password in any URL starred out.
std::string without_password(std::string text);
std::string shell_quoted(const std::string& word);
/// The start of a command for the operator to paste: this program, with the global options that
/// were typed. It reaches the same servers and the same stock table as this run.
std::string same_stockctl(const Arguments& arguments);

}  // namespace stockctl
