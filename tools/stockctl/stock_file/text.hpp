#pragma once

#include <istream>
#include <string>
#include <string_view>

namespace stockctl {

/// All of `input` as UTF-8, without a byte-order mark. Throws std::invalid_argument if it is too
/// large, is a workbook, or is not text in `encoding`.
std::string read_text(std::istream& input, const std::string& encoding);

/// A cell without the white space around it, visible or not, and without the ="..." or the leading
/// apostrophe that tells a spreadsheet to keep it as text.
std::string_view cell_value(std::string_view cell);

/// A label without its capitals, accents, spaces and punctuation: "Qté_Stock:" is "qtestock".
std::string folded(std::string_view label);

/// The user's text for a message: in quotes, safe to print, and cut short if it is long.
std::string quote(std::string_view text);

}  // namespace stockctl
