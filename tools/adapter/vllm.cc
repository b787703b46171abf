// vLLM's token route and its routes for RL, which it serves with VLLM_SERVER_DEV_MODE=1.
#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "api/endpoint.h"
#include "base/files.h"
#include "base/status.h"
#include "tools/adapter/token_server.h"

namespace baton {
namespace {

constexpr int kCacheResets = 20;
constexpr absl::Duration kBetweenCacheResets = absl::Milliseconds(100);

class Vllm final : public TokenServer {
 public:
  using TokenServer::TokenServer;

 private:
  absl::Status CheckSettings(const proto::WorkerSpec& spec) const override {
    if (!spec.server().load_weights()) return absl::OkStatus();
    absl::Status labelled = link().Ask("/weight_info").status();
    if (absl::IsNotFound(labelled)) {
      return BadInput("it has no route /weight_info; start a recent vLLM with VLLM_SERVER_DEV_MODE=1");
    }
    if (!labelled.ok() || !spec.has_trainer()) return labelled;
    ASSIGN_OR_RETURN(const Json info, link().Ask("/server_info?config_format=json"));
    if (api::StringAt(info, "/vllm_config/model_config/logprobs_mode") == "processed_logprobs") return absl::OkStatus();
    return BadInput(
        "its log-probabilities leave out the temperature; start it with --logprobs-mode processed_logprobs");
  }

  int ReservedPositions() const override { return 0; }

  absl::Status ReplaceWeights(const fs::path& folder, const std::string& label) const override {
    RETURN_IF_ERROR(link().Expect("/pause?mode=abort", Json::object(), "/status", "paused"));
    const Json reload = {{"method", "reload_weights"}, {"kwargs", {{"weights_path", folder.string()}}}};
    ASSIGN_OR_RETURN(const Json reloaded, link().Ask("/collective_rpc", reload));
    // Each rank's method returns nothing.
    const Json& ranks = api::ValueAt(reloaded, "/results");
    if (!ranks.is_array() || ranks.empty() || !std::all_of(ranks.begin(), ranks.end(), std::mem_fn(&Json::is_null))) {
      return absl::UnavailableError("reload_weights answered " + link().Quote(DumpJson(reloaded)));
    }
    RETURN_IF_ERROR(ResetCache());
    RETURN_IF_ERROR(link().Expect("/update_weight_version", Json{{"new_version", label}}, "/success", true));
    RETURN_IF_ERROR(link().Expect("/weight_info", std::nullopt, "/weight_version", label));
    // One that restarted after the reload would have the label without the weights, but would not be paused.
    RETURN_IF_ERROR(link().Expect("/is_paused", std::nullopt, "/is_paused", true));
    return link().Expect("/resume", Json::object(), "/status", "resumed");
  }

  // It fails while aborted requests still hold blocks.
  absl::Status ResetCache() const {
    for (int attempt = 1;; ++attempt) {
      absl::Status reset = link().Expect("/reset_prefix_cache", Json::object(), "/success", true);
      if (reset.ok() || attempt == kCacheResets) return reset;
      absl::SleepFor(kBetweenCacheResets);
    }
  }

  absl::Status ChangeAdapters(const std::string& verb, const Json& body) const override {
    absl::Status changed = link().Ask(absl::StrCat("/v1/", verb, "_lora_adapter"), body).status();
    if (!absl::IsNotFound(changed)) return changed;
    return absl::NotFoundError(
        absl::StrCat(changed.message(), "; LoRA needs --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"));
  }

  absl::Status Sample(const proto::GenerateRequest& request, const std::stop_token& stop,
                      Output& output) const override {
    Json params = SamplingParams(request);
    params.update({{"max_tokens", request.max_new_tokens()},
                   {"seed", Seed(request)},
                   {"logprobs", 0},
                   {"ignore_eos", true},
                   {"detokenize", false}});
    Json body = {{"token_ids", std::vector<int32_t>(request.tokens().begin(), request.tokens().end())},
                 {"sampling_params", std::move(params)},
                 {"stream", true}};
    if (!label().empty()) body["cache_salt"] = label() + adapter();  // Caches outside the engine are not reset.
    if (!adapter().empty()) body["model"] = adapter();
    return link().Stream("/inference/v1/generate", body, stop,
                         [&](const Json& event) { return Take(api::ValueAt(event, "/choices/0"), output); });
  }

  absl::Status Take(const Json& choice, Output& output) const {
    if (api::StringAt(choice, "/finish_reason") == "abort") return absl::AbortedError("it aborted the request");
    const Json& tokens = api::ValueAt(choice, "/token_ids");
    if (!tokens.is_array() || tokens.empty()) return absl::OkStatus();
    // Only a stream's last event names its weights. But if the label is there once the stream has begun, the process
    // that has it is the one that streams, and an update would abort the request.
    if (output.received() == 0 && !label().empty()) {
      ASSIGN_OR_RETURN(const Json info, link().Ask("/weight_info"));
      RETURN_IF_ERROR(CheckLabel(api::ValueAt(info, "/weight_version")));
    }
    for (const Json& span : api::ValueAt(choice, "/weight_versions")) {
      RETURN_IF_ERROR(CheckLabel(api::ValueAt(span, "/version")));
    }
    const Json& logprobs = api::ValueAt(choice, "/logprobs/content");
    if (!logprobs.is_array() || logprobs.size() != tokens.size()) {
      return absl::InternalError("it did not send one log-probability for each token");
    }
    for (size_t i = 0; i < tokens.size(); ++i) {
      RETURN_IF_ERROR(output.Add(tokens[i], api::ValueAt(logprobs[i], "/logprob")));
    }
    output.Flush();
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Server> NewVllm(Link link) { return std::make_unique<Vllm>(std::move(link)); }

}  // namespace baton
