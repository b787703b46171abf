#include "audit/readers/prime_traces.h"

#include <algorithm>

#include "audit/readers/fields.h"
#include "audit/readers/labels.h"
#include "audit/readers/messages.h"
#include "audit/readers/transcript.h"

namespace baton::audit {
namespace {

// The weighted sum. Earlier versions store each term already weighted.
std::optional<double> TraceReward(const Json& trace) {
  std::optional<double> sum;
  for (const auto& [name, term] : MembersOf(Field(trace, "rewards"))) {
    const std::optional<double> score = RewardOf(term);
    if (score) sum = sum.value_or(0) + *score * NumberOf(Field(term, "weight")).value_or(1);
  }
  return sum;
}

void AddTraceLabels(const Json& record, Trajectory& trajectory) {
  const Json& task = Field(record, "task");
  const Json& data = HasField(task, "data") ? Field(task, "data") : task;
  if (trajectory.id.empty()) trajectory.id = IdOf(record);
  if (trajectory.task.empty()) trajectory.task = NameOf(FirstField(data, {"id", "instance_id", "name", "idx"}));
  if (trajectory.task.empty()) trajectory.task = NameOf(Field(task, "key"));
  const Json& run = Field(record, "run");
  if (!trajectory.training_step) {
    trajectory.training_step = IntegerOf(Field(HasField(run, "work") ? Field(run, "work") : run, "step"));
  }
  AddLabels(record, trajectory);
}

Trajectory ReadTrace(const Json& trace) {
  const Json::array_t& nodes = ElementsOf(Field(trace, "nodes"));
  const auto is_sampled = [](const Json& node) { return Field(node, "sampled") == true; };
  const bool marks_sampled = std::ranges::any_of(nodes, is_sampled);
  Transcript transcript;
  if (!Field(trace, "nodes").is_array()) transcript.AddUnread("A trace is not in the log.");
  for (const Json& node : nodes) {
    // A reply that was not sampled is an example, or a copy with which another branch starts.
    const Json& message = Field(node, "message");
    if (!marks_sampled || is_sampled(node) || !IsFromAgent(message)) ReadMessage(message, transcript);
  }
  Trajectory trajectory = std::move(transcript).Finish();
  trajectory.reward = TraceReward(trace);
  AddTraceLabels(trace, trajectory);
  return trajectory;
}

}  // namespace

bool IsTraceOrEpisode(const Json& record) {
  const Json::array_t& nodes = ElementsOf(Field(record, "nodes"));
  if (!nodes.empty()) return IsMessage(Field(nodes.front(), "message"));
  const Json::array_t& traces = ElementsOf(Field(record, "traces"));
  if (!traces.empty() && HasField(traces.front(), "nodes")) return true;
  return Field(record, "task").is_object() && FirstField(record, {"traces", "nodes"}).is_array();
}

std::vector<Trajectory> ReadTraces(const Json& record) {
  if (HasField(record, "nodes")) return {ReadTrace(record)};
  std::vector<Trajectory> trajectories;
  for (const Json& trace : ElementsOf(Field(record, "traces"))) trajectories.push_back(ReadTrace(trace));
  if (trajectories.empty()) trajectories.emplace_back();  // The episode failed before an agent acted.
  for (Trajectory& trajectory : trajectories) AddTraceLabels(record, trajectory);
  return trajectories;
}

}  // namespace baton::audit
