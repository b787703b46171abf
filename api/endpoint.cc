#include "api/endpoint.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace baton::api {

std::string ChatRoute(std::string_view url) {
  constexpr std::string_view kRoute = "/chat/completions";
  const size_t query = std::min(url.find('?'), url.size());
  const std::string_view base = absl::StripSuffix(absl::StripSuffix(url.substr(0, query), "/"), kRoute);
  const size_t scheme = base.find("://");
  const bool has_path = base.find('/', scheme == std::string_view::npos ? 0 : scheme + 3) != std::string_view::npos;
  const bool has_route = absl::StrContains(url.substr(0, query), kRoute);
  return absl::StrCat(base, has_path || has_route ? "" : "/v1", kRoute, url.substr(query));
}

const Json& ValueAt(const Json& json, const char* pointer) {
  static const Json null;
  const Json::json_pointer place(pointer);
  return json.contains(place) ? json[place] : null;
}

std::string StringAt(const Json& json, const char* pointer) {
  const Json& value = ValueAt(json, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string ErrorMessageIn(const Json& body) {
  for (const char* pointer :
       {"/error/message", "/error", "/error_message", "/message", "/detail", "/0/error/message"}) {
    if (std::string message = StringAt(body, pointer); !message.empty()) return message;
  }
  return "";
}

}  // namespace baton::api
