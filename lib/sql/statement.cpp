#include "sql/statement.hpp"

#include <charconv>
#include <limits>

#include <stockcas/ids.hpp>

#include "core/outcomes.hpp"
#include "core/text.hpp"

namespace stockcas::sql {

std::string Statement::filled(const std::function<std::string(std::size_t)>& spell) const {
  std::string result;
  char quote = 0;
  std::size_t index = 0;
  for (const char c : text) {
    if (quote == 0 && c == '?') {
      result += spell(index++);
      continue;
    }
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'' || c == '`')) {
      quote = c;
    }
    result += c;
  }
  return result;
}

std::string replaced(std::string_view text, char special, std::string_view spelling) {
  std::string result;
  while (text.find(special) != text.npos)
    result.append(detail::cut(text, special)).append(spelling);
  return result += text;
}

void insert(Script& statements, std::string_view into, const Rows& rows) {
  constexpr std::size_t rows_per_statement = 500;  // far inside every server's limit on values
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i % rows_per_statement == 0) {
      statements.push_back({"INSERT INTO " + std::string(into) + " VALUES "});
    } else {
      statements.back().append(",");
    }
    statements.back().append_list(rows[i]);
  }
}

const std::string& Row::text(std::size_t column) const {
  static const std::string empty;
  const auto& field = fields[column];
  return field ? *field : empty;
}

std::optional<std::int64_t> Row::number(std::size_t column) const {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::string& digits = text(column);
  std::int64_t whole = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), whole);
  if (error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc::result_out_of_range)
    whole = digits[0] == '-' ? Limits::min() : Limits::max();
  const std::string_view rest(end, digits.data() + digits.size());
  const bool decimal =
      rest.starts_with('.') && rest.find_first_not_of("0123456789", 1) == rest.npos;
  return rest.empty() || decimal ? std::optional(whole) : std::nullopt;
}

Error::Error(Fault fault, std::string_view message)
    : runtime_error(printable(detail::cut(message, '\n'))), fault(fault) {}

bool Error::transient() const {
  return fault == Fault::lost || fault == Fault::race || fault == Fault::busy ||
         fault == Fault::read_only;
}

Outcome Error::outcome() const {
  using detail::refused;
  switch (fault) {
    case Fault::unknown: return {Effect::in_doubt, Reason::unavailable, what()};
    case Fault::unavailable:
    case Fault::read_only:
    case Fault::lost: return refused(Reason::unavailable, what());
    case Fault::race:
    case Fault::busy: return refused(Reason::contended, what());
    case Fault::overflow: return refused(Reason::overflow, what());
    case Fault::duplicate:
    case Fault::rejected: return refused(Reason::rejected, what());
    case Fault::denied:
    case Fault::misconfigured: break;
  }
  return refused(Reason::misconfigured, what());
}

}  // namespace stockcas::sql
