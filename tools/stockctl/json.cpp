// Apart from output.cpp because the library is slow to compile.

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
  print_raw(line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

}  // namespace stockctl
