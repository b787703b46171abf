#include "tools/serve/serve.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/http/listener.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "base/tls.h"
#include "inference/threads.h"
#include "model/model.h"
#include "model/text/hub.h"
#include "model/trained_weights.h"
#include "tools/gpu/prepare.h"
#include "tools/serve/routes.h"

namespace baton {
namespace {

absl::Status CheckAdmission(const ServeOptions& options) {
  for (const std::string& key : options.keys) {
    if (key.empty() || !std::ranges::all_of(key, absl::ascii_isgraph)) {
      return BadInput("an API key must be printable ASCII, without spaces");
    }
  }
  if (IsLoopbackHost(options.host)) return absl::OkStatus();
  const std::string exposed = absl::StrCat("other machines can reach --host ", options.host, ", so it needs ");
  if (options.keys.empty()) return BadInput(exposed, "--api-key or $BATON_API_KEY, and TLS");
  return options.tls_cert.empty() ? BadInput(exposed, "--tls-cert and --tls-key") : absl::OkStatus();
}

struct ModelFolders {
  fs::path base;
  fs::path adapter;  // Empty without LoRA.
};

absl::StatusOr<ModelFolders> FindModel(const std::string& name) {
  const fs::path adapter_config = fs::path(name) / "adapter_config.json";
  ModelFolders folders;
  std::string base = name;
  if (std::error_code ignored; fs::exists(adapter_config, ignored)) {
    ASSIGN_OR_RETURN(const Json config, ReadJsonFile(adapter_config));
    const auto named = config.find("base_model_name_or_path");
    if (named == config.end() || !named->is_string()) {
      return BadInput(adapter_config.string(), ": needs base_model_name_or_path");
    }
    base = named->get<std::string>();
    folders.adapter = name;
  }
  ASSIGN_OR_RETURN(folders.base, ResolveModel(base, ModelFiles::kWeights));
  return folders;
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const ServeOptions& options, const ModelFolders& folders,
                                                 const proto::EngineSpec& engine) {
  const bool on_gpu = options.device != "cpu";
  if (on_gpu) {
    proto::WorkerSpec spec;
    spec.mutable_model()->set_folder(folders.base);
    spec.mutable_model()->set_device(options.device);
    spec.mutable_model()->set_exact_kv(options.kv == "exact");
    *spec.mutable_engine() = engine;
    RETURN_IF_ERROR(PrepareGpu(spec, /*serves=*/true, /*trains=*/false));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Model> model, Model::Load(folders.base, {.exact_kv = options.kv == "exact",
                                                                            .device = options.device,
                                                                            .packed = folders.adapter.empty(),
                                                                            .bfloat16 = on_gpu}));
  if (!folders.adapter.empty()) RETURN_IF_ERROR(LoadTrainedWeights(folders.adapter, *model));
  return model;
}

absl::Status LoadFormats(const ServeOptions& options, const fs::path& folder, ServedModel& served) {
  ASSIGN_OR_RETURN(served.format, ChatFormat::Load(folder, {.format = options.chat_format}));
  served.thinking_format = served.format;
  if (served.format->name() == "qwen3" || served.format->name() == "v41") {
    ASSIGN_OR_RETURN(served.thinking_format, ChatFormat::Load(folder, {options.chat_format, /*thinking=*/true}));
  }
  if (served.format->name() == "plain" && options.chat_format == "auto") {
    std::fputs("the model has no chat format that Baton knows, so it gets a plain-text one\n", stderr);
  }
  return absl::OkStatus();
}

void Announce(const ServeOptions& options, const ServedModel& served, int port) {
  const std::string url = HttpOrigin(options.host, port, !options.tls_cert.empty()) + "/v1";
  std::fprintf(stderr, "serving %s at %s, with a context of %ld tokens\n", EscapeForTerminal(served.name).c_str(),
               url.c_str(), served.max_context);
  if (options.json) std::puts(DumpJson({{"url", url}, {"model", served.name}}).c_str());
  std::fflush(stdout);
}

}  // namespace

absl::Status Serve(const ServeOptions& options) {
  RETURN_IF_ERROR(CheckAdmission(options));
  ASSIGN_OR_RETURN(const std::optional<TlsIdentity> tls,
                   LoadOptionalTlsIdentity(options.tls_cert, options.tls_key, "--tls-cert and --tls-key"));
  ASSIGN_OR_RETURN(const ModelFolders folders, FindModel(options.model));
  ServedModel served = {.name = options.name.empty() ? options.model : options.name, .thinks = options.thinking};
  RETURN_IF_ERROR(LoadFormats(options, folders.base, served));

  proto::EngineSpec spec;
  spec.set_max_context(options.max_context);
  spec.set_max_sequences(options.max_sequences);
  spec.set_max_batch_tokens(options.max_batch_tokens);
  spec.set_kv_cache_bytes(options.kv_cache_mb << 20);
  spec.set_draft_tokens(options.draft_tokens);
  const int cores = AvailableThreads();
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, LoadModel(options, folders, spec));
  served.facts = model->facts();
  // A sequence that outgrew the cache would end with an error.
  ASSIGN_OR_RETURN(const EngineLimits limits, EngineLimits::For(served.facts, spec));
  served.max_context = std::min<int64_t>(limits.max_context, Scheduler(limits.scheduler).capacity());
  spec.set_max_context(static_cast<int32_t>(served.max_context));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(*model, spec));
  UseThreads(options.threads > 0 ? options.threads : ServingThreads(*model, cores));

  Batcher batcher;
  ASSIGN_OR_RETURN(
      const std::unique_ptr<http::Listener> listener,
      http::Listener::Start(options.host, options.port,
                            ServingRoutes(served, batcher, {.host = options.host, .keys = options.keys}), tls));
  Announce(options, served, listener->port());
  return batcher.Run(*engine);
}

}  // namespace baton
