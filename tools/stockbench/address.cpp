#include "address.hpp"

#include <uriparser/Uri.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace stockbench {
namespace {

std::string decoded(std::string text) {
  text.resize(uriUnescapeInPlaceA(text.data()) - text.data());
  return text;
}

}  // namespace

Address::Address(const std::string& text) {
  const bool bare = text.find("://") == std::string::npos;
  const std::string url = bare ? "memcached://" + text : text;
  UriUriA uri;
  if (uriParseSingleUriA(&uri, url.c_str(), nullptr) != URI_SUCCESS) {
    throw std::invalid_argument("a server's address is not valid; --help shows its form");
  }
  const std::unique_ptr<UriUriA, decltype(&uriFreeUriMembersA)> owner(&uri, uriFreeUriMembersA);
  const auto piece = [](UriTextRangeA range) { return std::string(range.first, range.afterLast); };

  const std::string credentials = piece(uri.userInfo);
  const std::size_t colon = credentials.find(':');
  user = decoded(credentials.substr(0, colon));
  if (colon != std::string::npos) password = decoded(credentials.substr(colon + 1));
  host = decoded(piece(uri.hostText));
  if (uri.pathHead != nullptr) path = decoded(piece(uri.pathHead->text));
  query = decoded(piece(uri.query));

  const std::string kind = piece(uri.scheme);
  const long usual = bare ? 11211 : kind == "redis" ? 6379 : kind.starts_with("post") ? 5432 : 3306;
  const std::string digits = piece(uri.portText);
  const long number = digits.empty() ? usual : std::strtol(digits.c_str(), nullptr, 10);
  if (number < 1 || number > 65535) throw std::invalid_argument("a port must be from 1 to 65535");
  port = static_cast<std::uint16_t>(number);

  if (bare) return;
  before_host = kind + "://" + credentials + (credentials.empty() ? "" : "@");
  after_port = url.substr(std::min(url.find_first_of("/?", before_host.size()), url.size()));
}

}  // namespace stockbench
