#include "stockctl/stock_file/text.hpp"

#include <fmt/format.h>
#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include <stockcas/ids.hpp>
#include <stockcas/limits.hpp>

#include "stockctl/stock_file/stock_file.hpp"

namespace stockctl {
namespace {

constexpr std::string_view byte_order_mark = "\uFEFF";

// A byte-order mark turns up in a cell when two exports are joined, and direction marks come with
// text that is copied from a web page.
constexpr auto blanks = std::to_array<std::string_view>(
    {" ", "\t", "\r", "\n", "\u00A0", "\u2009", "\u200B", "\u202F", "\u3000", "\u200E", "\u200F",
     "\u202A", "\u202C", byte_order_mark});

// Put after the input, since some decoders hold the last letter back in case an accent follows.
// Four zero bytes are whole characters in every encoding.
constexpr std::string_view end_mark("\0\0\0\0", 4);

void check_size(std::size_t bytes) {
  if (bytes <= max_file_bytes) return;
  throw std::invalid_argument(
      fmt::format("the file is larger than {} MiB; split it", max_file_bytes >> 20));
}

std::string read_bytes(std::istream& input) {
  // A file tells its size before it is read; a pipe does not.
  const auto known_size =
      static_cast<std::size_t>(input ? std::max<std::streamsize>(input.rdbuf()->in_avail(), 0) : 0);
  check_size(known_size);
  std::string bytes;
  bytes.reserve(known_size + end_mark.size());
  std::array<char, 65'536> block;
  while (input.read(block.data(), block.size()).gcount() > 0) {
    const auto count = static_cast<std::size_t>(input.gcount());
    check_size(bytes.size() + count);
    bytes.append(block.data(), count);
  }
  if (input.bad()) throw std::invalid_argument("the file cannot be read");
  return bytes;
}

bool is_workbook(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1");
}

std::string decode(std::string bytes, const std::string& encoding) {
  const iconv_t handle = iconv_open("UTF-8", encoding.c_str());
  if (handle == reinterpret_cast<iconv_t>(-1)) {
    throw std::invalid_argument(
        fmt::format("--encoding {} is unknown; `iconv --list` shows the names", quote(encoding)));
  }
  const std::unique_ptr<void, decltype(&iconv_close)> converter(handle, iconv_close);

  bytes += end_mark;
  // Room for the worst case. It is left uninitialised, so what is not needed costs no memory.
  std::size_t room = 4 * bytes.size();
  const auto buffer = std::make_unique_for_overwrite<char[]>(room);
  char* in = bytes.data();
  char* out = buffer.get();
  std::size_t unread = bytes.size();
  iconv(handle, &in, &unread, &out, &room);

  const std::string_view decoded(buffer.get(), out);
  const std::string_view text = decoded.substr(0, decoded.find('\0'));
  if (unread > 0 || decoded.size() - text.size() > end_mark.size()) {
    throw std::invalid_argument(fmt::format(
        "the file is not {} text; save it as CSV UTF-8, or name its encoding, such as "
        "--encoding WINDOWS-1252 (Western Europe and the Americas), --encoding GBK (Chinese), "
        "--encoding CP932 (Japanese) or --encoding UTF-16",
        stockcas::printable(encoding)));
  }
  std::string().swap(bytes);  // two copies of a large file are enough
  return std::string(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
}

// Nearly every character passes this, which spares it the search through `blanks`.
bool is_visible_ascii(char c) { return c > ' ' && c <= '~'; }

/// `text` without its accents, capitals, wide forms and invisible characters.
std::string plain_letters(std::string_view text) {
  constexpr int steps = UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD |
                        UTF8PROC_STRIPMARK | UTF8PROC_IGNORE;
  utf8proc_uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                 static_cast<utf8proc_ssize_t>(text.size()), &mapped,
                                 static_cast<utf8proc_option_t>(steps));
  const std::unique_ptr<void, decltype(&std::free)> owner(mapped, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return size < 0 ? std::string(text) : std::string(mapped, mapped + size);
}

// Exporters put an apostrophe before whatever a spreadsheet would turn into a number or a formula.
// Before anything else it is part of the text, as in '90s-TEE.
bool has_text_marker(std::string_view cell) {
  if (cell.size() < 2 || cell.front() != '\'') return false;
  return cell.find_first_of("=+-@") == 1 || cell.find_first_not_of("0123456789.,-", 1) == cell.npos;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; !text.empty() && text.size() != before;) {
    if (is_visible_ascii(text.front()) && is_visible_ascii(text.back())) break;
    before = text.size();
    for (const auto blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

}  // namespace

std::string read_text(std::istream& input, const std::string& encoding) {
  std::string bytes = read_bytes(input);
  if (is_workbook(bytes)) {
    throw std::invalid_argument(
        "the file is a workbook or an archive; save the sheet as CSV, or convert it with: "
        "ssconvert FILE stock.csv (from the package gnumeric)");
  }
  return decode(std::move(bytes), encoding);
}

std::string_view cell_value(std::string_view cell) {
  cell = trimmed(cell);
  if (has_text_marker(cell)) return cell.substr(1);
  const bool wrapped = cell.size() >= 3 && cell.starts_with("=\"") && cell.ends_with('"');
  return wrapped ? trimmed(cell.substr(2, cell.size() - 3)) : cell;
}

std::string folded(std::string_view label) {
  // Every SKU is folded, to tell it from a footer. Most are ASCII, which needs no Unicode tables.
  std::string key =
      std::ranges::all_of(label, is_visible_ascii) ? std::string(label) : plain_letters(label);
  for (char& c : key) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  // "?" stays: WooCommerce's "In stock?" holds yes or no, not a quantity.
  constexpr std::string_view ignored = " \t\r\n_-.:*#()[]";
  std::erase_if(key, [&](char c) { return ignored.find(c) != ignored.npos; });
  return key;
}

std::string quote(std::string_view text) {
  const auto shown = text.substr(0, stockcas::limits::id_bytes);
  return fmt::format("'{}{}'", stockcas::printable(shown), shown == text ? "" : "...");
}

}  // namespace stockctl
