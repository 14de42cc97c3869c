// This is kept apart from output.cpp because the JSON library is slow to compile.

#include <nlohmann/json.hpp>

#include "stockctl/output.hpp"

namespace stockctl {

void print_json(std::string_view type, const Fields& fields) {
  nlohmann::ordered_json line = nlohmann::ordered_json::object();
  line.get_ref<nlohmann::ordered_json::object_t&>().reserve(fields.size() + 1);
  line["type"] = type;
  for (const auto& [name, value] : fields) {
    auto& field = line[std::string(name)];
    if (const auto* flag = std::get_if<bool>(&value.held)) field = *flag;
    if (const auto* number = std::get_if<std::int64_t>(&value.held)) field = *number;
    if (const auto* text = std::get_if<std::string>(&value.held)) field = *text;
  }
  constexpr auto replace = nlohmann::json::error_handler_t::replace;
  std::string text = line.dump(-1, ' ', false, replace);
  // JSON's own escapes keep the value whole, and keep a direction override off the terminal.
  if (stockcas::printable(text) != text) text = line.dump(-1, ' ', true, replace);
  print_text(text + '\n');
}

}  // namespace stockctl
