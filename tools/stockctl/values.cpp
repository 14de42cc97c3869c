#include "stockctl/values.hpp"

#include <algorithm>
#include <array>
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
    const std::size_t equals = pair.rfind('=');  // the last one, since a SKU may contain '='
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
  using Unit = std::pair<std::string_view, milliseconds>;
  constexpr auto units =
      std::to_array<Unit>({{"", 1s}, {"ms", 1ms}, {"s", 1s}, {"m", 1min}, {"h", 1h}, {"d", 24h}});
  const auto* unit = std::ranges::find(units, std::string_view(end, text.end()), &Unit::first);
  const double count = unit == units.end() ? 0 : number * static_cast<double>(unit->second.count());
  if (error != std::errc{} || !(count >= 1 && count < 1e15)) {
    refuse("--{} takes a positive duration, such as 500ms, 30s, 15m or 2h, not '{}'", option, text);
  }
  return milliseconds(std::llround(count));
}

stockcas::Time parse_time(const Arguments& arguments, std::string_view option, const Now& now) {
  using namespace std::chrono;
  std::string text = arguments.get(option);
  if (text == "now") return now();
  constexpr std::size_t date_size = 10;
  if (text.size() > date_size && (text[date_size] == ' ' || text[date_size] == 't'))
    text[date_size] = 'T';
  // The range is checked in whole seconds, because a far year would overflow the finer type.
  sys_seconds whole;
  stockcas::Time time;
  const std::string format = "%E4Y-%m-%dT%H:%M:%E*S%Ez";
  if (!cctz::parse(format, text, cctz::utc_time_zone(), &whole) ||
      whole < sys_days(1970y / 1 / 1) || whole >= sys_days(2200y / 1 / 1) ||
      !cctz::parse(format, text, cctz::utc_time_zone(), &time)) {
    refuse(
        "--{} takes now, or a time from 1970 to 2199 with an offset, such as "
        "2030-11-11T00:00:00+08:00, not '{}'",
        option, arguments.get(option));
  }
  return time;
}

std::optional<stockcas::Time> optional_time(const Arguments& arguments, std::string_view option,
                                            const Now& now) {
  if (!arguments.has(option)) return std::nullopt;
  return parse_time(arguments, option, now);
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
  if (stockcas::printable(word) != word) {
    // The terminal is shown escapes in place of some characters, and only $'...' reads them back.
    std::string quoted = "$'";
    for (const char c : word) {
      quoted += plain.find(c) != plain.npos
                    ? std::string(1, c)
                    : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
    return quoted + "'";
  }
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string same_stockctl(const Arguments& arguments) {
  std::string command = shell_quoted(arguments.program);
  for (const Option& option : global_options()) {
    if (!arguments.typed.contains(option.name) || option.value.empty()) continue;
    command += fmt::format(" --{} {}", option.name,
                           shell_quoted(without_password(arguments.get(option.name))));
  }
  return command;
}

}  // namespace stockctl
