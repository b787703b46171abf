#include "tools/bench/resume/ledger_edits.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "storage/ledger.h"

namespace baton {
namespace {

using Events = std::vector<proto::RolloutEvent>;

absl::StatusOr<Events> ReadEvents(const Ledger& ledger, uint64_t rollout) {
  Events events;
  RETURN_IF_ERROR(ledger.ForEachEvent(rollout, [&](const proto::RolloutEvent& event) {
    events.push_back(event);
    return absl::OkStatus();
  }));
  return events;
}

void AppendEvents(uint64_t rollout, const Events& events, Ledger& ledger) {
  for (size_t position = 0; position < events.size(); ++position) ledger.Append(rollout, position, events[position]);
}

absl::Status CopyCutting(const fs::path& from, const fs::path& to) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> source, Ledger::OpenToRead(from));
  ASSIGN_OR_RETURN(const RunInputs inputs, source->ReadInputs());
  ASSIGN_OR_RETURN(const proto::Progress progress, source->ReadProgress());
  RETURN_IF_ERROR(Ledger::Create(to, inputs, progress));
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> copy, Ledger::OpenToWrite(to));
  for (uint64_t version = 1; version <= progress.weight_version(); ++version) {
    ASSIGN_OR_RETURN(const proto::WeightVersion weights, source->ReadWeights(version));
    copy->Put(weights);
  }
  RETURN_IF_ERROR(source->ForEachUpdate([&](const proto::Update& update) {
    copy->Put(update);
    return absl::OkStatus();
  }));
  for (uint64_t rollout = 0; rollout < progress.position().next_rollout(); ++rollout) {
    ASSIGN_OR_RETURN(Events events, ReadEvents(*source, rollout));
    if (std::ranges::none_of(events, &proto::RolloutEvent::has_verdict)) events.resize(1);
    AppendEvents(rollout, events, *copy);
  }
  return copy->Commit();
}

// Commits `update` and its rollouts once more, under the next numbers.
absl::Status RepeatStep(proto::Update& update, std::vector<Events>& rollouts, proto::Progress& progress,
                        Ledger& ledger) {
  proto::Position& position = *progress.mutable_position();
  const int64_t step = position.updates() + 1;
  for (size_t i = 0; i < rollouts.size(); ++i) {
    proto::Dispatched& dispatched = *rollouts[i].front().mutable_dispatched();
    if (dispatched.sample() == 0) position.set_next_group(position.next_group() + 1);
    dispatched.set_group(position.next_group() - 1);
    dispatched.set_step(step - 1);
    rollouts[i].back().mutable_settled()->set_trained_at_step(step);
    update.set_rollouts(i, position.next_rollout());
    AppendEvents(position.next_rollout(), rollouts[i], ledger);
    position.set_next_rollout(position.next_rollout() + 1);
  }
  position.set_updates(step);
  update.mutable_batch()->set_update(step);
  progress.mutable_checkpoints()->rbegin()->set_updates(step);
  progress.set_weight_version(progress.weight_version() + 1);
  proto::WeightVersion weights;
  weights.set_version(progress.weight_version());
  weights.set_updates(step);
  ledger.Put(weights);
  ledger.Put(update);
  ledger.Put(progress);
  return ledger.Commit();
}

absl::Status RepeatMetrics(const fs::path& path, int64_t last_step) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  const std::string_view lines = absl::StripSuffix(text, "\n");
  ASSIGN_OR_RETURN(Json line, ParseJson(lines.substr(lines.rfind('\n') + 1)));
  for (int64_t step = line.at("step").get<int64_t>() + 1; step <= last_step; ++step) {
    line["step"] = step;
    absl::StrAppend(&text, DumpJson(line), "\n");
  }
  return WriteFileAtomically(path, text);
}

}  // namespace

absl::Status CutUnfinishedRollouts(const RunFolder& folder) {
  const fs::path copy = folder.root / "cut-ledger";
  RETURN_IF_ERROR(CopyCutting(folder.ledger(), copy));
  fs::remove_all(folder.ledger());
  fs::rename(copy, folder.ledger());
  return absl::OkStatus();
}

absl::Status AddTrainedRollouts(const RunFolder& folder, int64_t rollouts) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger()));
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  if (progress.checkpoints().empty()) return absl::FailedPreconditionError("the run has no checkpoint");
  ASSIGN_OR_RETURN(proto::Update update, ledger->ReadUpdate(progress.position().updates()));
  std::vector<Events> batch;
  for (const uint64_t rollout : update.rollouts()) {
    ASSIGN_OR_RETURN(batch.emplace_back(), ReadEvents(*ledger, rollout));
  }
  for (int64_t added = 0; added < rollouts; added += std::ssize(batch)) {
    RETURN_IF_ERROR(RepeatStep(update, batch, progress, *ledger));
  }
  return RepeatMetrics(folder.metrics(), progress.position().updates());
}

}  // namespace baton
