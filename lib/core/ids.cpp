#include <stockcas/ids.hpp>

#include <algorithm>
#include <cwchar>
#include <locale>

#include <stockcas/limits.hpp>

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

}  // namespace stockcas
