#include "stockctl/values.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>

#include <cctz/time_zone.h>

namespace stockctl {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
    const std::size_t first = item.find_first_not_of(' ');
    if (first != item.npos)
      items.emplace_back(item.substr(first, item.find_last_not_of(' ') + 1 - first));
  }
  return items;
}

stockcas::Quantity parse_quantity(std::string_view text, std::string_view what) {
  stockcas::Quantity quantity = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), quantity);
  if (error == std::errc::result_out_of_range) refuse("{}: {} does not fit in 64 bits", what, text);
  if (error != std::errc{} || end != text.end())
    refuse("{}: '{}' is not a whole number", what, text);
  return quantity;
}

std::vector<stockcas::Line> parse_lines(std::span<const std::string> pairs) {
  std::vector<stockcas::Line> lines;
  for (const std::string& pair : pairs) {
    const std::size_t equals = pair.rfind('=');  // the last: a SKU may have one too
    if (equals == pair.npos) refuse("'{}' is not SKU=QTY", pair);
    const std::string sku = pair.substr(0, equals);
    lines.push_back(
        {sku, parse_quantity(pair.substr(equals + 1), "the quantity of '" + sku + "'")});
  }
  return lines;
}

milliseconds parse_duration(const Arguments& arguments, std::string_view option) {
  const std::string_view text = arguments.get(option);
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string_view unit(end, text.end());
  const double count = unit == "ms" ? number : number * 1000;
  if (error != std::errc{} || !(unit.empty() || unit == "s" || unit == "ms") ||
      !(count >= 1 && count < 1e15)) {
    refuse("--{} takes a positive number of seconds, such as 2.5 or 500ms, not '{}'", option, text);
  }
  return milliseconds(std::llround(count));
}

stockcas::Time parse_time(const Arguments& arguments, std::string_view option) {
  using namespace std::chrono;
  std::string text = arguments.get(option);
  constexpr std::size_t date_size = 10;
  if (text.size() > date_size && (text[date_size] == ' ' || text[date_size] == 't'))
    text[date_size] = 'T';
  // To the second first: the finer type would overflow on a far year.
  sys_seconds whole;
  stockcas::Time time;
  const std::string format = "%E4Y-%m-%dT%H:%M:%E*S%Ez";
  if (!cctz::parse(format, text, cctz::utc_time_zone(), &whole) ||
      whole < sys_days(1970y / 1 / 1) || whole >= sys_days(2200y / 1 / 1) ||
      !cctz::parse(format, text, cctz::utc_time_zone(), &time)) {
    refuse(
        "--{} takes a time from 1970 to 2199 with an offset, such as 2030-11-11T00:00:00+08:00, "
        "not '{}'",
        option, arguments.get(option));
  }
  return time;
}

std::string format_time(stockcas::Time time) {
  return cctz::format("%Y-%m-%dT%H:%M:%E3SZ", time, cctz::utc_time_zone());
}

std::ifstream open_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read '{}': {}", path, std::generic_category().message(errno));
  if (std::filesystem::is_directory(path)) refuse("cannot read '{}': it is a folder", path);
  return file;
}

stockcas::CounterOptions cache_options(const Arguments& arguments) {
  const milliseconds timeout = parse_duration(arguments, "timeout");
  return {.servers = split_list(arguments.get("cache")),
          .key_prefix = arguments.get("key-prefix"),
          .timeout = timeout,
          .io_timeout = std::max(timeout / 5, 1ms)};
}

stockcas::TableOptions table_options(const Arguments& arguments) {
  const milliseconds timeout = parse_duration(arguments, "timeout");
  return {.database = arguments.get("db"),
          .table = arguments.get_or_empty("table"),
          .sku_column = arguments.get("sku-column"),
          .quantity_column = arguments.get("quantity-column"),
          .version_column = arguments.get_or_empty("version-column"),
          .table_prefix = arguments.get("table-prefix"),
          .timeout = timeout,
          .io_timeout = std::max(timeout / 2, 1ms)};
}

std::string variable_for(std::string_view option) {
  std::string variable = "STOCKCTL_";
  for (const char c : option) variable += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
  return variable;
}

std::string without_password(std::string text) {
  for (std::size_t url = 0; (url = text.find("://", url)) != text.npos;) {
    url += 3;
    const std::size_t colon = text.find(':', url);
    const std::size_t at = text.rfind('@', text.find("://", url));
    if (at != text.npos && colon < at) text.replace(colon + 1, at - colon - 1, "***");
  }
  constexpr std::string_view parameter = "password=";
  for (std::size_t at = 0; (at = text.find(parameter, at)) != text.npos;) {
    at += parameter.size();
    text.replace(at, text.find('&', at) - at, "***");
  }
  return text;
}

std::string shell_quoted(const std::string& word) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=@%:,./";
  if (!word.empty() && word.find_first_not_of(plain) == word.npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

}  // namespace stockctl
