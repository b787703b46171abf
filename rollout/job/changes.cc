#include "rollout/job/changes.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/status.h"
#include "google/protobuf/util/message_differencer.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"

namespace baton {
namespace {

using google::protobuf::FieldDescriptor;
using Table = google::protobuf::Message;

constexpr auto kFixedInABranch = std::to_array<std::string_view>(
    {"model", "tasks", "eval.tasks", "eval.holdout", "warm_start", "train.lora", "agent.kind", "agent.max_context",
     "agent.max_image_bytes", "deterministic", "trainer.external"});

// Adds the keys that differ and are not adjustable.
void ListChanges(const Table& before, const Table& after, const std::string& prefix, std::vector<std::string>& keys) {
  const auto& reflection = *before.GetReflection();
  for (int i = 0; i < before.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = before.GetDescriptor()->field(i);
    if (field->options().GetExtension(proto::adjustable)) continue;
    const std::string key = absl::StrCat(prefix, field->name());
    if (field->message_type() == nullptr) {
      google::protobuf::util::MessageDifferencer differencer;
      differencer.set_message_field_comparison(google::protobuf::util::MessageDifferencer::EQUIVALENT);
      if (!differencer.CompareWithFields(before, after, {field}, {field})) keys.push_back(key);
    } else if (!field->is_repeated()) {
      ListChanges(reflection.GetMessage(before, field), reflection.GetMessage(after, field), key + ".", keys);
    } else if (reflection.FieldSize(before, field) != reflection.FieldSize(after, field)) {
      keys.push_back(key);
    } else {
      for (int item = 0; item < reflection.FieldSize(before, field); ++item) {
        ListChanges(reflection.GetRepeatedMessage(before, field, item),
                    reflection.GetRepeatedMessage(after, field, item), absl::StrCat(key, ".", item, "."), keys);
      }
    }
  }
}

bool IsFixedInABranch(const std::string& key) {
  return std::ranges::any_of(kFixedInABranch, [&](std::string_view fixed) {
    return key == fixed || key.starts_with(absl::StrCat(fixed, "."));
  });
}

}  // namespace

absl::Status CheckAdjustment(const proto::Job& before, const proto::Run& run, int64_t step) {
  if (UsesServers(before) != UsesServers(run.job())) {
    return BadInput(
        "worker.engine cannot change to or from \"baton\" in a run that has begun: only it records routing");
  }
  std::vector<std::string> keys;
  ListChanges(before, run.job(), "", keys);
  if (!keys.empty()) {
    const bool could_branch = run.kind() == proto::Run::TRAIN && !IsFixedInABranch(keys.front());
    return BadInput(keys.front(), " cannot change in a run that has begun, since its record would no longer be true; ",
                    could_branch ? "`baton branch` starts a new run from a checkpoint" : "start a new run");
  }
  if (before.deterministic() && before.train().micro_batch_tokens() != run.job().train().micro_batch_tokens()) {
    return BadInput(
        "train.micro_batch_tokens cannot change in a deterministic run, since it decides the order of summation; "
        "`baton branch` starts a new run from a checkpoint");
  }
  if (before.deterministic() && before.train().checkpoint_activations() != run.job().train().checkpoint_activations()) {
    return BadInput(
        "train.checkpoint_activations cannot change in a deterministic run, since it decides the order of summation");
  }
  const proto::Job::Sandbox& was = before.sandbox();
  const proto::Job::Sandbox& now = run.job().sandbox();
  if (now.memory_mb() < was.memory_mb() || now.disk_mb() < was.disk_mb() || now.pids() < was.pids() ||
      now.cpus() < was.cpus()) {
    return BadInput("a sandbox's limits can only be raised: an agent would be blamed for what it had already used");
  }
  if (TrainSteps(run) < step) return BadInput("train.steps cannot be less than the ", step, " steps that are done");
  return CheckWeights(run);
}

absl::Status CheckBranch(const proto::Job& before, const proto::Run& run, int64_t step) {
  std::vector<std::string> keys;
  ListChanges(before, run.job(), "", keys);
  if (const auto fixed = std::ranges::find_if(keys, IsFixedInABranch); fixed != keys.end()) {
    return BadInput(*fixed, " cannot change in a branch; start a new run with model.path set to the checkpoint");
  }
  if (step > 0 && before.train().kl_weight() == 0 && run.job().train().kl_weight() > 0) {
    return BadInput("train.kl_weight cannot be turned on in a branch: the checkpoint holds no reference weights");
  }
  const proto::Job::Train &was = before.train(), &now = run.job().train();
  if ((was.indexer_loss_weight() > 0) != (now.indexer_loss_weight() > 0) ||
      (was.router_bias_rate() > 0) != (now.router_bias_rate() > 0)) {
    return BadInput(
        "train.indexer_loss_weight and train.router_bias_rate cannot be turned on or off in a branch: they decide what "
        "the checkpoint's optimiser holds");
  }
  if (TrainSteps(run) <= step) {
    return BadInput("the checkpoint is at step ", step, ", so a branch needs --set train.steps=N with N above that");
  }
  return CheckWeights(run);
}

}  // namespace baton
