#include "rollout/job/job.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/status.h"
#include "rollout/job/prometheus_access.h"
#include "rollout/job/servers.h"
#include "rollout/job/toml_schema.h"

namespace baton {
namespace {

constexpr uint64_t kMaxJobBytes = 1 << 20;
constexpr char kDefaultModel[] = "HuggingFaceTB/SmolLM2-135M-Instruct";

// Makes the keys that are only sometimes paths independent of the working directory. Running it again changes nothing.
class Anchor {
 public:
  explicit Anchor(fs::path folder) : folder_(std::move(folder)) {}

  // `before` is the job as it was when last anchored.
  void Apply(const proto::Job& before, proto::Job& job) const {
    if (job.model().path() != before.model().path()) AnchorModel(*job.mutable_model()->mutable_path());
    for (proto::Job::DataSet& set : *job.mutable_tasks()) AnchorCommand(set);
    for (proto::Job::DataSet& set : *job.mutable_eval()->mutable_tasks()) AnchorCommand(set);
    AnchorCommand(*job.mutable_warm_start());
    AnchorCommand(*job.mutable_trainer());
    for (std::string& layer : *job.mutable_sandbox()->mutable_layers()) {
      if (layer.starts_with('.') || layer.starts_with("~/")) layer = ResolveUserPath(layer, folder_);
    }
  }

 private:
  void AnchorModel(std::string& name) const {
    const fs::path path = ResolveUserPath(name, folder_);
    const bool could_be_hub_name = std::ranges::count(name, '/') == 1 && absl::ascii_isalnum(name.front());
    std::error_code ignored;
    if (!could_be_hub_name || fs::exists(path, ignored)) name = path;
  }

  template <typename Source>
  void AnchorCommand(Source& source) const {
    if (!source.command().empty() && source.folder().empty()) source.set_folder(folder_);
  }

  fs::path folder_;
};

absl::Status CheckSources(const google::protobuf::RepeatedPtrField<proto::Job::DataSet>& sets, std::string_view name) {
  for (const proto::Job::DataSet& set : sets) {
    if (set.path().empty() == set.command().empty()) {
      return BadInput("each [[", name, "]] table needs either path or command");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTraining(const proto::Job& job) {
  if (!NeedsModel(job)) {
    return BadInput("agent.kind \"", job.agent().kind(), "\" has no model to train; use `baton eval`");
  }
  if (job.train().steps() > 0 && job.agent().temperature() == 0) {
    return BadInput("agent.temperature must be above 0 to train: a greedy group's rollouts are all the same");
  }
  if (job.train().steps() == 0 && !HasWarmStart(job)) return BadInput("train.steps is 0 and there is no warm start");
  if (job.train().lora().rank() > 0 && job.model().init() == "random") {
    return BadInput("train.lora needs pretrained weights to adapt, but model.init is \"random\"");
  }
  if (job.train().lora().rank() > 0 && (job.train().indexer_loss_weight() > 0 || job.train().router_bias_rate() > 0)) {
    return BadInput("train.indexer_loss_weight and train.router_bias_rate change weights that train.lora keeps frozen");
  }
  // A batch is one message, which holds at most 2 GiB. The tasks' own images need room too.
  constexpr int64_t kBatchImageBytes = 1 << 30;
  const int64_t rollouts = int64_t{job.train().prompts_per_step()} * job.train().group_size();
  if (job.agent().max_image_bytes() > kBatchImageBytes / rollouts) {
    return BadInput("agent.max_image_bytes can be at most ", kBatchImageBytes / rollouts, " with ", rollouts,
                    " rollouts in a step: together they may show 1 GiB of images");
  }
  if (job.eval().has_stop_at() && job.eval().holdout() == 0 && job.eval().tasks().empty()) {
    return BadInput("eval.stop_at needs held-out tasks: set eval.holdout or add [[eval.tasks]]");
  }
  return absl::OkStatus();
}

absl::Status CheckBackup(const proto::Job::Backup& backup) {
  const std::string& location = backup.location();
  const bool names_bucket = location.starts_with("s3://") && location.size() > 5 && absl::ascii_isalnum(location[5]);
  if (location.empty() || location.starts_with('/') || names_bucket) return absl::OkStatus();
  return BadInput("backup.location must be a folder or s3://BUCKET/PREFIX, not \"", location, "\"");
}

absl::Status CheckJob(const proto::Job& job, proto::Run::Kind kind) {
  if (job.trainer().external() && job.trainer().ranks() > 1) {
    return BadInput("trainer.ranks is for Baton's own trainer; an external one starts its own ranks");
  }
  if (job.tasks().empty()) return BadInput("there are no tasks; add a [[tasks]] table with a path");
  RETURN_IF_ERROR(CheckSources(job.tasks(), "tasks"));
  RETURN_IF_ERROR(CheckSources(job.eval().tasks(), "eval.tasks"));
  if (std::ranges::any_of(job.eval().tasks(), &proto::Job::DataSet::has_weight)) {
    return BadInput("[[eval.tasks]] takes no weight: every held-out task is evaluated");
  }
  if (!job.warm_start().path().empty() && !job.warm_start().command().empty()) {
    return BadInput("[warm_start] takes either path or command");
  }
  if (job.agent().kind() == "script" && job.agent().script().empty()) {
    return BadInput("agent.kind \"script\" needs agent.script, the file of commands");
  }
  if (NeedsModel(job) && (job.agent().kind() == "harness") == job.agent().command().empty()) {
    return BadInput("agent.kind \"harness\" and agent.command, the shell command that starts it, go together");
  }
  if (job.deterministic() && job.model().device() != "cpu") {
    return BadInput("deterministic = true needs model.device = \"cpu\": a GPU's results depend on the batch");
  }
  if (job.deterministic() && job.worker().replay() == "bounded") {
    return BadInput("deterministic = true needs worker.replay = \"exact\": a bounded replay changes what is sampled");
  }
  if (!job.sandbox().disk().empty() && job.sandbox().backend() != "vm") {
    return BadInput("sandbox.disk needs sandbox.backend = \"vm\"");
  }
  RETURN_IF_ERROR(CheckBackup(job.backup()));
  RETURN_IF_ERROR(CheckPrometheus(job.metrics()));
  RETURN_IF_ERROR(CheckServers(job, kind));
  return kind == proto::Run::TRAIN ? CheckTraining(job) : absl::OkStatus();
}

proto::EngineSpec EngineSpecFor(const proto::Job& job, const RunFolder& folder) {
  const proto::Job::Worker& worker = job.worker();
  proto::EngineSpec spec;
  spec.set_max_batch_tokens(worker.max_batch_tokens());
  spec.set_max_sequences(worker.max_sequences());
  spec.set_kv_cache_bytes(worker.kv_cache_mb() << 20);
  spec.set_max_context(job.agent().max_context());
  spec.set_bounded_replay(worker.replay() == "bounded");
  spec.set_host_cache_bytes(worker.host_cache_mb() << 20);
  spec.set_disk_cache_bytes(worker.disk_cache_mb() << 20);
  spec.set_disk_cache_folder(worker.disk_cache_folder().empty() ? folder.kv_cache().string()
                                                                : worker.disk_cache_folder());
  spec.set_draft_tokens(worker.draft_tokens());
  return spec;
}

proto::TrainerSpec TrainerSpecFor(const proto::Job& job) {
  const proto::Job::Train& train = job.train();
  proto::TrainerSpec spec;
  proto::TrainerSpec::Aggregation aggregation{};
  proto::TrainerSpec::Aggregation_Parse(absl::AsciiStrToUpper(train.loss_aggregation()), &aggregation);
  spec.set_aggregation(aggregation);
  spec.set_constant_length(job.agent().max_tokens());
  spec.set_clip_low(train.clip_low());
  spec.set_clip_high(train.clip_high());
  spec.set_kl_weight(train.kl_weight());
  spec.set_beta1(train.beta1());
  spec.set_beta2(train.beta2());
  spec.set_epsilon(train.epsilon());
  spec.set_weight_decay(train.weight_decay());
  spec.set_max_grad_norm(train.max_grad_norm());
  spec.set_micro_batch_tokens(train.micro_batch_tokens());
  spec.set_routing_replay(train.routing_replay());
  spec.set_lora_rank(train.lora().rank());
  spec.set_lora_alpha(train.lora().alpha());
  *spec.mutable_lora_targets() = train.lora().targets();
  spec.set_deterministic(job.deterministic());
  proto::TrainerSpec::ActivationCheckpointing checkpointing{};
  proto::TrainerSpec::ActivationCheckpointing_Parse(absl::AsciiStrToUpper(train.checkpoint_activations()),
                                                    &checkpointing);
  spec.set_checkpoint_activations(checkpointing);
  spec.set_indexer_loss_weight(train.indexer_loss_weight());
  spec.set_router_bias_rate(train.router_bias_rate());
  spec.set_expert_parallel(job.trainer().expert_parallel());
  return spec;
}

}  // namespace

absl::StatusOr<proto::Job> LoadJob(const fs::path& path, const std::vector<std::string>& overrides,
                                   proto::Run::Kind kind) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path, kMaxJobBytes));
  const fs::path folder = fs::absolute(path).parent_path();
  proto::Job job;
  RETURN_IF_ERROR(MergeToml(text, path, folder, job));
  Anchor(folder).Apply({}, job);
  RETURN_IF_ERROR(OverrideJob(overrides, kind, path.string(), job));
  return job;
}

absl::Status OverrideJob(const std::vector<std::string>& overrides, proto::Run::Kind kind, const std::string& source,
                         proto::Job& job) {
  for (const std::string& assignment : overrides) {
    const proto::Job before = job;
    RETURN_IF_ERROR(ApplyOverride(assignment, fs::current_path(), job));
    Anchor(fs::current_path()).Apply(before, job);
  }
  if (NeedsModel(job) && job.model().path().empty()) job.mutable_model()->set_path(kDefaultModel);
  if (UsesEndpoint(job)) job.mutable_model()->set_path(job.endpoint().model());  // Reports name the model by it.
  FillDefaults(job);
  if (UsesServers(job)) job.mutable_train()->set_routing_replay(false);  // No routing is recorded.
  if (!job.trainer().command().empty()) job.mutable_trainer()->set_external(true);
  if (job.deterministic()) {
    job.mutable_train()->set_max_staleness(0);
    // Which layers the engine skipped for a position, and so what it recorded, depends on interruptions.
    job.mutable_train()->set_routing_replay(false);
  }
  return WithContext(CheckJob(job, kind), source);
}

absl::Status CheckWeights(const proto::Run& run) {
  for (int i = 0; i < run.train_set_sizes_size(); ++i) {
    const proto::Job::DataSet& set = run.job().tasks(i);
    if (run.train_set_sizes(i) > 0 && (!set.has_weight() || set.weight() > 0)) return absl::OkStatus();
  }
  return run.train_set_sizes().empty() ? absl::OkStatus() : BadInput("every data set with training tasks has weight 0");
}

bool NeedsModel(const proto::Job& job) {
  const std::string& kind = job.agent().kind();
  return kind != "oracle" && kind != "noop" && kind != "script";
}

bool HasWarmStart(const proto::Job& job) {
  return job.warm_start().steps() > 0 && !(job.warm_start().path().empty() && job.warm_start().command().empty());
}

int64_t WarmStartSteps(const proto::Run& run) {
  return run.kind() == proto::Run::TRAIN && HasWarmStart(run.job()) ? run.job().warm_start().steps() : 0;
}

int64_t TrainSteps(const proto::Run& run) { return run.kind() == proto::Run::TRAIN ? run.job().train().steps() : 0; }

int64_t StepAt(const proto::Run& run, int64_t updates) { return std::max<int64_t>(0, updates - WarmStartSteps(run)); }

proto::Sampling SamplingFor(const proto::Job& job, bool held_out) {
  proto::Sampling sampling;
  sampling.set_temperature(held_out && job.eval().has_temperature() ? job.eval().temperature()
                                                                    : job.agent().temperature());
  sampling.set_top_p(job.agent().top_p());
  return sampling;
}

proto::WorkerSpec WorkerSpecFor(const proto::Run& run, const RunFolder& folder) {
  const proto::Job& job = run.job();
  proto::WorkerSpec spec;
  spec.set_threads(job.worker().threads());
  spec.set_grace_seconds(job.worker().grace_seconds());

  proto::ModelSpec& model = *spec.mutable_model();
  model.set_folder(run.model_folder());
  model.set_name(job.model().path());
  model.set_random_init(job.model().init() == "random");
  model.set_seed(job.seed());
  model.set_exact_kv(job.model().kv() == "exact");
  model.set_device(job.model().device());

  *spec.mutable_engine() = EngineSpecFor(job, folder);
  if (UsesServers(job)) *spec.mutable_server() = ServerSpecFor(job);
  if (run.kind() == proto::Run::TRAIN) {
    *spec.mutable_trainer() = TrainerSpecFor(job);
    spec.mutable_trainer()->set_checkpoint_folder(folder.checkpoints());
  }
  return spec;
}

}  // namespace baton
