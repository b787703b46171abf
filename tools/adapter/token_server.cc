#include "tools/adapter/token_server.h"

#include <algorithm>
#include <limits>
#include <random>
#include <vector>

#include "api/endpoint.h"
#include "base/files.h"
#include "base/random.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr std::string_view kLabelPrefix = "baton-";
constexpr double kNotANumber = -9999;  // vLLM writes this for NaN and for minus infinity.

std::string NewLabel() {
  std::random_device entropy;
  return absl::StrCat(kLabelPrefix, absl::Hex(entropy(), absl::kZeroPad8), absl::Hex(entropy(), absl::kZeroPad8));
}

absl::StatusOr<std::vector<std::string>> OurAdapters(const Link& link) {
  ASSIGN_OR_RETURN(const Json models, link.Ask("/v1/models"));
  std::vector<std::string> names;
  for (const Json& model : api::ValueAt(models, "/data")) {
    std::string name = api::StringAt(model, "/id");
    if (name.starts_with(kLabelPrefix) && !api::ValueAt(model, "/parent").is_null()) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

absl::Status TokenServer::Probe() { return link_.Ask("/health").status(); }

absl::Status TokenServer::Prepare(const proto::WorkerSpec& spec) {
  spec_ = spec;
  ASSIGN_OR_RETURN(const Json models, link_.Ask("/v1/models"));
  if (const Json& context = api::ValueAt(models, "/data/0/max_model_len"); context.is_number_integer()) {
    const int64_t usable = context.get<int64_t>() - ReservedPositions();
    if (usable < spec.engine().max_context()) {
      return BadInput("it takes sequences of ", usable, " tokens, but agent.max_context is ",
                      spec.engine().max_context());
    }
  }
  return CheckSettings(spec);
}

absl::Status TokenServer::Load(const fs::path& folder) {
  if (!spec_.server().load_weights()) return absl::OkStatus();
  adapter_.clear();
  if (std::error_code ignored; !fs::exists(folder / "adapter_config.json", ignored)) return LoadModel(folder);
  if (loaded_model_ != spec_.model().folder()) RETURN_IF_ERROR(LoadModel(spec_.model().folder()));
  return LoadAdapter(folder);
}

absl::Status TokenServer::LoadModel(const fs::path& folder) {
  loaded_model_.clear();
  label_ = NewLabel();
  RETURN_IF_ERROR(ReplaceWeights(folder, label_));
  loaded_model_ = folder;
  return absl::OkStatus();
}

// Those of earlier workers go too, or they would fill the engine.
absl::Status TokenServer::LoadAdapter(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> before, OurAdapters(link_));
  for (const std::string& name : before) RETURN_IF_ERROR(ChangeAdapters("unload", {{"lora_name", name}}));
  const std::string name = NewLabel();
  RETURN_IF_ERROR(ChangeAdapters("load", {{"lora_name", name}, {"lora_path", folder.string()}}));
  ASSIGN_OR_RETURN(const std::vector<std::string> after, OurAdapters(link_));
  if (std::ranges::count(after, name) == 0) return absl::UnavailableError("/v1/models does not list the new adapter");
  adapter_ = name;
  return absl::OkStatus();
}

absl::Status TokenServer::Generate(const proto::GenerateRequest& request, const std::stop_token& stop,
                                   const Emit& emit) {
  if (!request.images().empty()) return absl::InternalError("only Baton's own engine takes images");
  Output output(request, emit);
  return Sample(request, stop, output);
}

absl::Status TokenServer::CheckLabel(const Json& seen) const {
  if (label_.empty() || seen == label_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it has restarted, or another job uses it: its weights are labelled ", link_.Quote(DumpJson(seen)),
                   ", not \"", label_, "\""));
}

Json TokenServer::SamplingParams(const proto::GenerateRequest& request) {
  const float top_p = request.sampling().top_p();
  return {{"temperature", request.sampling().temperature()},
          {"top_p", top_p > 0 ? top_p : 1},
          {"top_k", -1},
          {"min_p", 0.0},
          {"repetition_penalty", 1.0},
          {"presence_penalty", 0.0},
          {"frequency_penalty", 0.0},
          {"stop_token_ids", std::vector<int32_t>(request.stop_tokens().begin(), request.stop_tokens().end())}};
}

int64_t TokenServer::Seed(const proto::GenerateRequest& request) {
  return static_cast<int64_t>(RandomBits(request.seed(), request.tokens_size()) >> 33);
}

absl::Status TokenServer::Output::Add(const Json& token, const Json& logprob) {
  if (!token.is_number_unsigned() || token > std::numeric_limits<int32_t>::max()) {
    return absl::InternalError("it sent a token without an id");
  }
  if (!logprob.is_number() || logprob <= kNotANumber || logprob > 1) {
    return absl::InternalError("it sent a token without a finite log-probability; its weights may have diverged");
  }
  if (received_++ >= request_.max_new_tokens() || stopped_) return absl::OkStatus();
  chunk_.mutable_sampled()->add_tokens(token.get<int32_t>());
  chunk_.mutable_sampled()->add_logprobs(logprob.get<float>());
  stopped_ = std::ranges::count(request_.stop_tokens(), token.get<int32_t>()) > 0;
  return absl::OkStatus();
}

void TokenServer::Output::Flush() {
  if (chunk_.has_sampled()) emit_(std::exchange(chunk_, {}));
}

}  // namespace baton
