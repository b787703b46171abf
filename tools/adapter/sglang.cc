// SGLang's native routes.
#include <vector>

#include "api/endpoint.h"
#include "base/files.h"
#include "base/status.h"
#include "tools/adapter/token_server.h"

namespace baton {
namespace {

class Sglang final : public TokenServer {
 public:
  using TokenServer::TokenServer;

 private:
  absl::Status CheckSettings(const proto::WorkerSpec& /*spec*/) const override {
    const absl::Status found = link().Ask("/model_info").status();
    return absl::IsNotFound(found) ? BadInput("it has no route /model_info, so it is no recent SGLang") : found;
  }

  int ReservedPositions() const override { return 6; }

  // One call aborts, loads, flushes the cache and labels.
  absl::Status ReplaceWeights(const fs::path& folder, const std::string& label) const override {
    const Json update = {{"model_path", folder.string()},
                         {"weight_version", label},
                         {"abort_all_requests", true},
                         {"flush_cache", true}};
    RETURN_IF_ERROR(link().Expect("/update_weights_from_disk", update, "/success", true));
    return link().Expect("/model_info", std::nullopt, "/weight_version", label);
  }

  absl::Status ChangeAdapters(const std::string& verb, const Json& body) const override {
    // Unloading waits for the adapter's requests, and a closed connection ends one only at its next token.
    if (verb == "unload") RETURN_IF_ERROR(link().Ask("/abort_request", Json{{"abort_all", true}}).status());
    return link().Expect(absl::StrCat("/", verb, "_lora_adapter"), body, "/success", true);
  }

  absl::Status Sample(const proto::GenerateRequest& request, const std::stop_token& stop,
                      Output& output) const override {
    // Not ignore_eos, which here turns the stop tokens off too.
    Json params = SamplingParams(request);
    params.update({{"max_new_tokens", request.max_new_tokens()}, {"sampling_seed", Seed(request)}});
    Json body = {{"input_ids", std::vector<int32_t>(request.tokens().begin(), request.tokens().end())},
                 {"sampling_params", std::move(params)},
                 {"return_logprob", true},
                 {"stream", true}};
    if (!label().empty()) body["extra_key"] = label() + adapter();  // Caches outside the engine are not flushed.
    if (!adapter().empty()) body["lora_path"] = adapter();
    absl::Status status = link().Stream(
        "/generate", body, stop, [&](const Json& event) { return Take(api::ValueAt(event, "/meta_info"), output); });
    if (!absl::IsInternal(status)) return status;
    // One that has restarted refuses the adapter as it would a bad request.
    ASSIGN_OR_RETURN(const Json info, link().Ask("/model_info"));
    RETURN_IF_ERROR(CheckLabel(api::ValueAt(info, "/weight_version")));
    return status;
  }

  absl::Status Take(const Json& meta, Output& output) const {
    if (api::StringAt(meta, "/finish_reason/type") == "abort") {
      const Json& status = api::ValueAt(meta, "/finish_reason/status_code");
      return GenerationError(status.is_number_integer() ? status.get<int64_t>() : 503,
                             "it aborted the request: " + link().Quote(api::StringAt(meta, "/finish_reason/message")));
    }
    RETURN_IF_ERROR(CheckLabel(api::ValueAt(meta, "/weight_version")));
    // An event lists all tokens so far, or with --incremental-streaming-output only the new ones.
    const Json& listed = api::ValueAt(meta, "/output_token_logprobs");
    const Json& count = api::ValueAt(meta, "/completion_tokens");
    if (!listed.is_array() || !count.is_number_unsigned()) return absl::InternalError("it sent no log-probabilities");
    const int64_t total = count.get<int64_t>();
    const int64_t first = std::ssize(listed) >= total ? 0 : output.received();
    if (first + std::ssize(listed) < total)
      return absl::InternalError("it did not send a log-probability for each token");
    while (output.received() < total) {
      const Json& entry = listed[output.received() - first];
      RETURN_IF_ERROR(output.Add(api::ValueAt(entry, "/1"), api::ValueAt(entry, "/0")));
    }
    output.Flush();
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Server> NewSglang(Link link) { return std::make_unique<Sglang>(std::move(link)); }

}  // namespace baton
