#include "sandbox/http/sandbox_list.h"

#include <algorithm>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "sandbox/http/e2b_sandbox.h"

namespace baton::sandbox::http {
namespace {

std::string PercentDecoded(std::string_view text, bool plus_is_space) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (std::string byte;
        text[i] == '%' && i + 2 < text.size() && absl::HexStringToBytes(text.substr(i + 1, 2), &byte)) {
      plain += byte;
      i += 2;
    } else {
      plain += plus_is_space && text[i] == '+' ? ' ' : text[i];
    }
  }
  return plain;
}

struct ListFilter {
  bool Admits(const proto::SandboxInfo& info) const {
    return (states.empty() || states.contains(info.paused() ? "paused" : "running")) &&
           StartOf(info) >= started_after && (template_name.empty() || template_name == TemplateOf(info)) &&
           std::ranges::includes(MetadataOf(info), metadata);
  }

  std::set<std::string> states;
  std::map<std::string, std::string> metadata;
  std::string template_name;
  absl::Time started_after = absl::InfinitePast();
};

absl::StatusOr<ListFilter> ReadFilter(const Request& request) {
  ListFilter filter{.template_name = request.Query("template")};
  for (const auto& [name, list] : request.query) {
    if (name != "state") continue;
    for (const std::string_view state : absl::StrSplit(list, ',', absl::SkipEmpty())) {
      if (state != "running" && state != "paused") return BadInput("state must be running or paused, not ", state);
      filter.states.emplace(state);
    }
  }
  // The SDK escapes each key and value, and then makes a query string of them.
  const auto decoded = [](std::string_view text) { return PercentDecoded(PercentDecoded(text, true), false); };
  for (const std::string_view entry : absl::StrSplit(request.Query("metadata"), '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(entry, absl::MaxSplits('=', 1));
    filter.metadata[decoded(pair.first)] = decoded(pair.second);
  }
  const std::string after = request.Query("startedAfter");
  if (!after.empty() && !absl::ParseTime(absl::RFC3339_full, after, &filter.started_after, nullptr)) {
    return BadInput("startedAfter must be a time such as 2025-01-31T12:00:00Z");
  }
  return filter;
}

// Sorts by age. A page's token is its last sandbox's, so those that come or go between pages shift nothing.
std::string Position(const proto::SandboxInfo& info) {
  return absl::StrFormat("%020d-%s", absl::ToUnixMicros(StartOf(info)), info.id());
}

}  // namespace

Reply AnswerList(const Caller& caller, const Request& request, bool is_v2) {
  ASSIGN_OR_RETURN(ListFilter filter, ReadFilter(request));
  if (!is_v2) filter.states = {"running"};
  size_t limit = is_v2 ? 100 : SIZE_MAX;
  if (request.query.contains("limit") && (!absl::SimpleAtoi(request.Query("limit"), &limit) || limit == 0)) {
    return BadInput("limit must be a positive whole number");
  }
  const std::string order = request.Query("order");
  if (!order.empty() && order != "asc" && order != "desc") return BadInput("order must be asc or desc");
  const std::string token = request.Query("nextToken");
  if (!token.empty() && token.find_first_not_of("0123456789") != 20) return BadInput("nextToken is not one of ours");

  ASSIGN_OR_RETURN(const std::vector<proto::SandboxInfo> sandboxes, ListSandboxes(caller));
  const auto precedes = [&](const std::string& a, const std::string& b) { return order == "asc" ? a < b : b < a; };
  std::map<std::string, const proto::SandboxInfo*, decltype(precedes)> listed(precedes);
  for (const proto::SandboxInfo& info : sandboxes) {
    if (filter.Admits(info)) listed[Position(info)] = &info;
  }
  Json page = Json::array();
  auto next = token.empty() ? listed.begin() : listed.upper_bound(token);
  for (; next != listed.end() && page.size() < limit; ++next) page.push_back(DescribeSandbox(*next->second));
  Response response = JsonResponse(page);
  if (next != listed.end()) response.headers["X-Next-Token"] = std::prev(next)->first;
  return response;
}

}  // namespace baton::sandbox::http
