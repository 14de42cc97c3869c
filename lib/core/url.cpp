#include "core/url.hpp"

#include <uriparser/Uri.h>

#include <memory>

#include "core/require.hpp"
#include "core/text.hpp"

namespace stockcas::detail {
namespace {

std::string_view view(const UriTextRangeA& range) { return {range.first, range.afterLast}; }

std::string decoded(std::string_view text) {
  std::string copy(text);
  uriUnescapeInPlaceA(copy.data());
  return copy.substr(0, copy.find('\0'));
}

}  // namespace

Url parse_url(std::string_view text) {
  const std::string invalid = "the " + printable(text.substr(0, text.find(':'))) +
                              " URL is not valid (percent-encode any @ / ? # or space in it)";
  UriUriA uri;
  require_option(
      uriParseSingleUriExA(&uri, text.data(), text.data() + text.size(), nullptr) == URI_SUCCESS,
      invalid);
  const std::unique_ptr<UriUriA, decltype(&uriFreeUriMembersA)> owner(&uri, uriFreeUriMembersA);
  // An @ past the host is the end of a password with a bare / or ? in it.
  require_option(uri.fragment.first == nullptr &&
                     text.find('@', uri.userInfo.first == nullptr
                                        ? 0
                                        : uri.userInfo.afterLast + 1 - text.data()) == text.npos,
                 invalid);

  Url url;
  std::string_view credentials = view(uri.userInfo);
  const bool has_password = credentials.find(':') != std::string_view::npos;
  url.user = decoded(cut(credentials, ':'));
  if (has_password) url.password = decoded(credentials);
  url.host = decoded(view(uri.hostText));
  if (!view(uri.portText).empty()) {
    url.port = parse_number<std::uint16_t>(view(uri.portText));
    require_option(url.port.value_or(0) != 0, "the port in a URL must be from 1 to 65535");
  }
  for (const UriPathSegmentA* part = uri.pathHead; part != nullptr; part = part->next) {
    url.path += (part == uri.pathHead ? "" : "/") + decoded(view(part->text));
  }
  for (std::string_view rest = view(uri.query); !rest.empty();) {
    std::string_view pair = cut(rest, '&');
    const std::string name = decoded(cut(pair, '='));
    url.query[name] = decoded(pair);
  }
  return url;
}

}  // namespace stockcas::detail
