#include "rollout/scheduler/task_mix.h"

namespace baton {
namespace {

const proto::DataPosition::DataSet& PositionIn(int set, const proto::DataPosition& position) {
  return set < position.data_sets_size() ? position.data_sets(set) : proto::DataPosition::DataSet::default_instance();
}

}  // namespace

int64_t PromptsDrawn(const proto::DataPosition& position) {
  int64_t count = -position.returned_tasks_size();
  for (const proto::DataPosition::DataSet& set : position.data_sets()) count += set.next_prompt();
  return count;
}

TaskMix::TaskMix(const std::vector<DataSet>& sets, uint64_t seed) {
  double total_weight = 0;
  for (const DataSet& set : sets) total_weight += set.tasks > 0 ? set.weight : 0;
  int64_t first_task = 0;
  for (const DataSet& set : sets) {
    sources_.push_back({.first_task = first_task,
                        .share = set.tasks > 0 ? set.weight / total_weight : 0,
                        .order = EpochOrder(set.tasks, seed ^ (uint64_t{sources_.size()} << 48))});
    first_task += set.tasks;
  }
}

int TaskMix::MostBehind(const proto::DataPosition& position) const {
  const auto owed = [&](int set) { return PositionIn(set, position).credit() + sources_[set].share; };
  int chosen = -1;
  for (int set = 0; set < std::ssize(sources_); ++set) {
    if (sources_[set].share > 0 && (chosen < 0 || owed(set) > owed(chosen))) chosen = set;
  }
  return chosen;
}

int64_t TaskMix::Peek(const proto::DataPosition& position) {
  if (!position.returned_tasks().empty()) return position.returned_tasks(0);
  const int set = MostBehind(position);
  return sources_[set].first_task + sources_[set].order.At(PositionIn(set, position).next_prompt());
}

void TaskMix::Skip(proto::DataPosition& position) const {
  if (!position.returned_tasks().empty()) {
    position.mutable_returned_tasks()->erase(position.returned_tasks().begin());
    return;
  }
  const int chosen = MostBehind(position);
  for (int set = 0; set < std::ssize(sources_); ++set) {
    if (set == position.data_sets_size()) position.add_data_sets();
    proto::DataPosition::DataSet& at = *position.mutable_data_sets(set);
    at.set_credit(at.credit() + sources_[set].share - (set == chosen));
    at.set_next_prompt(at.next_prompt() + (set == chosen));
  }
}

}  // namespace baton
