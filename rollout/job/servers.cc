#include "rollout/job/servers.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

// A key that was pasted here by mistake must not be stored, nor shown.
absl::Status CheckKeyVariable(const std::string& variable, std::string_view name) {
  const auto is_allowed = [](char c) { return absl::ascii_isupper(c) || absl::ascii_isdigit(c) || c == '_'; };
  if (std::ranges::all_of(variable, is_allowed)) return absl::OkStatus();
  return BadInput(name, " must be the name of an environment variable, in capitals, and not the key itself");
}

absl::Status CheckEndpoint(const proto::Job& job, proto::Run::Kind kind) {
  const proto::Job::Endpoint& endpoint = job.endpoint();
  if (endpoint.url().empty() || endpoint.model().empty()) return BadInput("[endpoint] needs both url and model");
  if (kind == proto::Run::TRAIN) {
    return BadInput("an [endpoint] gives no tokens to train on; use `baton eval`, or worker.engine to train");
  }
  if (job.worker().engine() != "baton") return BadInput("a job takes either an [endpoint] or worker.engine");
  if (job.agent().kind() == "harness")
    return BadInput("agent.kind \"harness\" records tokens, so it takes no [endpoint]");
  RETURN_IF_ERROR(CheckServerUrl(endpoint.url(), "endpoint.url"));
  RETURN_IF_ERROR(CheckKeyVariable(endpoint.key_variable(), "endpoint.key_variable"));
  if (endpoint.extra_body().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Json extra, WithContext(ParseJson(endpoint.extra_body()), "endpoint.extra_body"));
  if (!extra.is_object()) return BadInput("endpoint.extra_body must be a JSON object");
  for (const char* field : {"messages", "stream", "n"}) {
    if (extra.contains(field)) return BadInput("endpoint.extra_body cannot set \"", field, "\"");
  }
  return absl::OkStatus();
}

absl::Status CheckEngines(const proto::Job& job, proto::Run::Kind kind) {
  const proto::Job::Worker& worker = job.worker();
  const std::string engine = absl::StrCat("worker.engine \"", worker.engine(), "\"");
  if (worker.urls().empty()) return BadInput(engine, " needs worker.urls, such as [\"http://localhost:8000\"]");
  std::set<std::string_view> seen;
  for (const std::string& url : worker.urls()) {
    RETURN_IF_ERROR(CheckServerUrl(url, "worker.urls"));
    if (!seen.insert(absl::StripSuffix(absl::StripSuffix(url, "/"), "/v1")).second) {
      return BadInput("worker.urls has ", url, " twice");
    }
  }
  RETURN_IF_ERROR(CheckKeyVariable(worker.key_variable(), "worker.key_variable"));
  if (kind != proto::Run::TRAIN) {
    return job.model().init() == "random" ? BadInput(engine, " cannot draw random weights") : absl::OkStatus();
  }
  if (!worker.load_weights()) return BadInput("training needs worker.load_weights = true");
  if (job.agent().top_p() < 1) {
    return BadInput("training with ", engine, " needs agent.top_p = 1: the trainer would not know what top-p kept");
  }
  return absl::OkStatus();
}

}  // namespace

bool UsesEndpoint(const proto::Job& job) { return NeedsModel(job) && !job.endpoint().url().empty(); }

bool UsesServers(const proto::Job& job) {
  return UsesEndpoint(job) || (NeedsModel(job) && job.worker().engine() != "baton");
}

std::vector<std::string> ServerUrls(const proto::Job& job) {
  if (UsesEndpoint(job)) return {job.endpoint().url()};
  if (!UsesServers(job)) return {};
  return {job.worker().urls().begin(), job.worker().urls().end()};
}

absl::Status CheckServerUrl(const std::string& url, const std::string& name) {
  std::string_view rest = url;
  const bool has_scheme = absl::ConsumePrefix(&rest, "http://") || absl::ConsumePrefix(&rest, "https://");
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  if (absl::StrContains(authority, '@')) {
    return BadInput(name, " cannot hold a password, since the run stores it; use key_variable");
  }
  if (has_scheme && !authority.empty() && std::ranges::all_of(url, absl::ascii_isgraph)) return absl::OkStatus();
  return BadInput(name, ": \"", url, "\" is no URL such as http://localhost:8000");
}

absl::Status CheckServers(const proto::Job& job, proto::Run::Kind kind) {
  if (!NeedsModel(job)) return absl::OkStatus();
  if (!job.endpoint().url().empty() || !job.endpoint().model().empty()) {
    RETURN_IF_ERROR(CheckEndpoint(job, kind));
  } else if (job.worker().engine() != "baton") {
    RETURN_IF_ERROR(CheckEngines(job, kind));
  } else {
    return job.worker().urls().empty() ? absl::OkStatus() : BadInput("worker.urls needs worker.engine: vllm or sglang");
  }
  if (job.deterministic()) return BadInput("deterministic = true needs Baton's own engine");
  return absl::OkStatus();
}

proto::ServerSpec ServerSpecFor(const proto::Job& job) {
  proto::ServerSpec spec;
  spec.set_load_weights(job.worker().load_weights());
  spec.set_max_requests(job.endpoint().max_requests());
  spec.set_requests_per_minute(job.endpoint().requests_per_minute());
  spec.set_max_retries(job.endpoint().max_retries());
  return spec;
}

std::vector<std::string> AdapterCommand(const proto::Job& job, const std::string& url, const std::string& coordinator) {
  const bool chat = UsesEndpoint(job);
  return {"baton-adapter",
          "--coordinator",
          coordinator,
          "--engine",
          chat ? "endpoint" : job.worker().engine(),
          "--url",
          url,
          "--key-variable",
          chat ? job.endpoint().key_variable() : job.worker().key_variable(),
          "--timeout",
          absl::StrCat(chat ? job.endpoint().timeout() : job.worker().engine_timeout())};
}

}  // namespace baton
