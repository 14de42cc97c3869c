#include "core/require.hpp"

#include <algorithm>
#include <cwchar>
#include <locale>

#include <stockcas/errors.hpp>

namespace stockcas {
namespace {

struct Character {
  char32_t code = 0;
  std::size_t bytes = 0;  // 0: not UTF-8
};

Character first_character(std::string_view text) {
  static const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* next = begin;
  std::mbstate_t state{};
  char32_t code = 0;
  char32_t* decoded = nullptr;
  utf8.in(state, begin, begin + text.size(), next, &code, &code + 1, decoded);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return {code, surrogate ? 0 : static_cast<std::size_t>(next - begin)};
}

bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code <= 0x9F); }

/// The characters that make a terminal show text in another order, or start a new line. They are
/// valid in ids, as right-to-left text uses some of them.
bool steers_layout(char32_t code) {
  return code == 0x061C || code == 0x200E || code == 0x200F || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

// Nearly every id passes this, which keeps decoding off the path of a sale.
bool is_plain_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

std::optional<std::string_view> id_problem(std::string_view text) {
  static_assert(limits::id_bytes == 128, "the message below states the limit");
  if (text.empty()) return "is empty";
  if (text.size() > limits::id_bytes) return "is longer than 128 bytes";
  if (text.front() == ' ' || text.back() == ' ') return "starts or ends with a space";
  if (is_plain_ascii(text)) return std::nullopt;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (bytes == 0) return "is not valid UTF-8";
    if (is_control(code)) return "contains a control character";
    text.remove_prefix(bytes);
  }
  return std::nullopt;
}

std::string printable(std::string_view text) {
  if (is_plain_ascii(text)) return std::string(text);
  constexpr std::string_view digits = "0123456789abcdef";
  std::string safe;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (bytes == 0 || is_control(code) || steers_layout(code)) {
      const auto byte = static_cast<unsigned char>(text.front());
      safe += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
      text.remove_prefix(1);
    } else {
      safe += text.substr(0, bytes);
      text.remove_prefix(bytes);
    }
  }
  return safe;
}

namespace detail {

std::string in_quotes(std::string_view text) {
  const bool cut = text.size() > limits::id_bytes;
  return "'" + printable(text.substr(0, limits::id_bytes)) + (cut ? "...'" : "'");
}

void require_id(std::string_view what, std::string_view id) {
  if (const auto problem = id_problem(id)) {
    throw std::invalid_argument(std::string(what) + " " + in_quotes(id) + " " +
                                std::string(*problem));
  }
}

void require_quantity(std::string_view sku, Quantity quantity, Quantity least) {
  require_id("SKU", sku);
  if (quantity < least) {
    throw std::invalid_argument("the quantity of " + in_quotes(sku) + " must be at least " +
                                std::to_string(least) + ", not " + std::to_string(quantity));
  }
}

std::vector<Line> merged(std::vector<Line> lines, Quantity least, std::size_t max_lines) {
  if (lines.empty()) throw std::invalid_argument("there must be at least one line");
  if (lines.size() > max_lines) {
    throw std::invalid_argument("there must be from 1 to " + std::to_string(max_lines) +
                                " lines, not " + std::to_string(lines.size()));
  }
  for (const auto& [sku, quantity] : lines) require_quantity(sku, quantity, least);
  std::ranges::sort(lines, {}, &Line::sku);
  auto last = lines.begin();
  for (auto line = last + 1; line != lines.end(); ++line) {
    if (line->sku != last->sku) {
      std::swap(*++last, *line);
    } else if (__builtin_add_overflow(last->quantity, line->quantity, &last->quantity) ||
               last->quantity < least) {
      throw std::invalid_argument("the quantities of " + in_quotes(line->sku) +
                                  " add up to more than 64 bits");
    }
  }
  lines.erase(last + 1, lines.end());
  return lines;
}

void require_option(bool ok, std::string_view message) {
  if (!ok) throw ConfigError(std::string(message));
}

void require_timeout(std::string_view name, std::chrono::milliseconds timeout) {
  require_option(timeout.count() > 0 && timeout <= limits::timeout,
                 std::string(name) + " must be from 1 ms to " +
                     std::to_string(limits::timeout.count()) + " hours");
}

}  // namespace detail
}  // namespace stockcas
