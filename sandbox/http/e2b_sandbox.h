// An E2B sandbox as one of the node's. What E2B alone knows of it is in its labels, so it outlives this process.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "sandbox/http/backend.h"
#include "sandbox/http/fields.h"

namespace baton::sandbox::http {

inline constexpr char kUserHome[] = "/home/user";
inline constexpr char kRootHome[] = "/root";
inline constexpr double kDefaultTimeout = 300;

// A lifetime in seconds, never the 0 that means no limit to the node.
double Lifetime(const Fields& request, const std::string& name = "timeout");

absl::StatusOr<proto::SandboxSpec> ToSpec(const Fields& create_request);

// InvalidArgument for what the node would take for a folder.
absl::Status CheckImageName(std::string_view name);

// Applies `change` to the sandbox. NotFound also for one that was not made through this API.
absl::StatusOr<proto::SandboxInfo> UpdateSandbox(const Caller& caller, const std::string& id,
                                                 proto::UpdateSandboxRequest change);
absl::StatusOr<proto::SandboxInfo> FindSandbox(const Caller& caller, const std::string& id);
absl::StatusOr<std::vector<proto::SandboxInfo>> ListSandboxes(const Caller& caller);

struct ReachableSandboxes {
  std::vector<proto::SandboxInfo> sandboxes;
  bool is_complete = true;
};
// As ListSandboxes, but a gateway's node that does not answer is left out.
absl::StatusOr<ReachableSandboxes> ListReachableSandboxes(const Caller& caller);

// The same, but one that is paused is woken if it has auto-resume, and is otherwise NotFound.
absl::Status ReachSandbox(const Caller& caller, const std::string& id);

std::string TemplateOf(const proto::SandboxInfo& info);
std::map<std::string, std::string> MetadataOf(const proto::SandboxInfo& info);
absl::Time StartOf(const proto::SandboxInfo& info);

// A superset of E2B's Sandbox, ListedSandbox and SandboxDetail, without the access token.
Json DescribeSandbox(const proto::SandboxInfo& info);

}  // namespace baton::sandbox::http
