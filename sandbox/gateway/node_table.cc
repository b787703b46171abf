#include "sandbox/gateway/node_table.h"

#include <algorithm>
#include <iostream>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/text.h"
#include "sandbox/service/quota.h"

namespace baton::gateway {
namespace {

constexpr absl::Duration kSearchAllowance = absl::Seconds(5);

void TellOfNode(const std::string& name, const std::string& address, std::string_view news) {
  std::cerr << EscapeForTerminal(
                   absl::StrCat("baton: the node ", name, name.empty() ? "" : " ", "at ", address, " ", news)) +
                   "\n";
}

NodeReport ForPlacement(const proto::NodeReport& report) {
  NodeReport summary{.name = report.name(),
                     .backends = {report.backends().begin(), report.backends().end()},
                     .capacity = report.capacity(),
                     .cached = {report.images().begin(), report.images().end()},
                     .draining = report.draining()};
  summary.backends.emplace_back();  // A request that names none gets the node's own default.
  for (const auto& [project, count] : report.sandboxes()) summary.sandboxes += count;
  return summary;
}

// It depends on the reports alone, so that replicas agree whichever node they hear first.
bool StartedBefore(const proto::NodeReport& one, const proto::NodeReport& other) {
  return std::forward_as_tuple(one.started_unix_nanos(), one.process()) <
         std::forward_as_tuple(other.started_unix_nanos(), other.process());
}

}  // namespace

Route NodeTable::Entry::ToRoute() const {
  return {.node = report.name(),
          .channel = channel,
          .lost = lost.get_token(),
          .limits = {.max_memory_bytes = report.max_memory_bytes(), .max_disk_bytes = report.max_disk_bytes()},
          .is_drained = sandbox::IsDrained(report)};
}

absl::Status NodeIsLost(const std::string& node) {
  return absl::NotFoundError(absl::StrCat("the node ", node, " is lost, and its sandboxes with it"));
}

void NodeTable::Add(const std::string& address) {
  const absl::MutexLock lock(mutex_);
  by_address_.try_emplace(address);
}

void NodeTable::NoteSearch(absl::Time began) {
  const absl::MutexLock lock(mutex_);
  searched_at_ = began;
}

bool NodeTable::RemoveIfLost(const std::string& address) {
  const absl::MutexLock lock(mutex_);
  const auto entry = by_address_.find(address);
  if (!entry->second.is_lost()) return false;
  DropName(entry->second);
  by_address_.erase(entry);
  return true;
}

void NodeTable::DropName(Entry& entry) {
  if (entry.report.name().empty()) return;
  placement_.Remove(entry.report.name());
  by_name_.erase(entry.report.name());
  entry.report.Clear();
}

void NodeTable::FallSilent(const std::string& address, Entry& entry, std::string problem) {
  if (!entry.silent_since) {
    entry.silent_since = MonotonicNow();
    TellOfNode(entry.report.name(), address, "is silent: " + problem);
  }
  entry.problem = std::move(problem);
  entry.is_alias = false;
  placement_.MarkUnreachable(entry.report.name());
}

void NodeTable::NoteReport(const std::string& address, proto::NodeReport report, std::shared_ptr<grpc::Channel> channel,
                           absl::Time asked_at) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_address_.find(address);
  if (found == by_address_.end()) return;
  Entry& entry = found->second;
  entry.was_tried = true;
  if (entry.report.name() != report.name()) DropName(entry);
  if (const auto holder = by_name_.find(report.name()); holder != by_name_.end() && holder->second != &entry) {
    Entry& other = *holder->second;
    if (!other.silent_since && StartedBefore(other.report, report)) {
      return FallSilent(address, entry, "another node has its name, " + report.name());
    }
    if (!other.silent_since && other.report.process() == report.process()) {
      entry.is_alias = true;
      entry.silent_since.reset();
      return;
    }
    superseded_.push_back(other.lost);
    DropName(other);
  }
  if (entry.silent_since || entry.report.name().empty()) TellOfNode(report.name(), address, "is in service");
  if (entry.is_lost()) entry.lost = {};
  entry.silent_since.reset();
  entry.problem.clear();
  entry.is_alias = false;
  entry.channel = std::move(channel);
  entry.asked_at = asked_at;
  entry.report = std::move(report);
  by_name_[entry.report.name()] = &entry;
  placement_.Report(ForPlacement(entry.report), asked_at);
}

void NodeTable::NoteSilence(const std::string& address, const absl::Status& cause,
                            std::shared_ptr<grpc::Channel> channel) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_address_.find(address);
  if (found == by_address_.end()) return;
  found->second.was_tried = true;
  found->second.channel = std::move(channel);
  FallSilent(address, found->second, std::string(cause.message()));
}

void NodeTable::GiveUpSilentNodes() {
  absl::ReleasableMutexLock lock(mutex_);
  std::vector<std::stop_source> due = std::exchange(superseded_, {});
  for (auto& [address, entry] : by_address_) {
    if (entry.is_lost() || !entry.silent_since) continue;
    const bool has_left = sandbox::IsDrained(entry.report) && entry.channel == nullptr;
    if (!has_left && MonotonicNow() - *entry.silent_since < patience_) continue;
    TellOfNode(entry.report.name(), address, has_left ? "was drained, and has left" : "is lost");
    due.push_back(entry.lost);
  }
  lock.Release();
  for (std::stop_source& lost : due) lost.request_stop();  // It cancels the calls in progress.
}

void NodeTable::AwaitSearch(absl::Time deadline) {
  const auto is_done = [this, began = MonotonicNow()]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return searched_at_ >= began &&
           std::ranges::all_of(by_address_, [](const auto& entry) { return entry.second.was_tried; });
  };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&is_done), deadline - MonotonicNow());
}

void NodeTable::AwaitReports() {
  const auto are_fresh = [this, began = MonotonicNow()]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return std::ranges::all_of(
        by_name_, [&](const auto& entry) { return entry.second->silent_since || entry.second->asked_at >= began; });
  };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&are_fresh), 2 * kPollInterval);
}

absl::StatusOr<Route> NodeTable::Find(const std::string& node) {
  for (bool has_waited = false;; has_waited = true) {
    absl::ReleasableMutexLock lock(mutex_);
    if (const auto found = by_name_.find(node); found != by_name_.end()) {
      const Entry& entry = *found->second;
      if (entry.is_lost()) return NodeIsLost(node);
      if (entry.channel != nullptr) return entry.ToRoute();
      return absl::UnavailableError(absl::StrCat("the node ", node, " is silent: ", entry.problem));
    }
    if (has_waited) {
      const bool may_be_there = std::ranges::any_of(by_address_, [](const auto& other) {
        return other.second.report.name().empty() && !other.second.is_alias && !other.second.is_lost();
      });
      if (may_be_there) return absl::UnavailableError(absl::StrCat("the node ", node, " has not answered yet"));
      return absl::NotFoundError(absl::StrCat("there is no node ", node, ", and so none of its sandboxes"));
    }
    lock.Release();
    AwaitSearch(MonotonicNow() + kSearchAllowance);
  }
}

NodeTable::Roll NodeTable::CallRoll() {
  Roll roll;
  const absl::MutexLock lock(mutex_);
  for (const auto& [address, entry] : by_address_) {
    if (entry.silent_since && sandbox::IsDrained(entry.report)) continue;
    if (entry.report.name().empty()) {
      if (!entry.is_alias && !entry.is_lost()) roll.nameless.push_back(address);
    } else if (entry.is_lost()) {
      roll.lost.push_back(entry.report.name());
    } else {
      (entry.silent_since ? roll.silent : roll.answering).push_back(entry.ToRoute());
    }
  }
  return roll;
}

std::map<std::string, NodeTable::Count> NodeTable::Counts(const std::string& project) {
  std::map<std::string, Count> counts;
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, entry] : by_name_) {
    if (entry->is_lost()) continue;
    const auto own = entry->report.sandboxes().find(project);
    counts[name] = {own == entry->report.sandboxes().end() ? 0 : own->second, entry->asked_at};
  }
  return counts;
}

proto::ListNodesReply NodeTable::Describe(const std::optional<std::string>& project) {
  proto::ListNodesReply reply;
  const absl::MutexLock lock(mutex_);
  for (const auto& [address, entry] : by_address_) {
    if (entry.is_alias) continue;
    proto::ListNodesReply::Node& node = *reply.add_nodes();
    node.set_name(entry.report.name());
    node.set_address(address);
    node.set_state(entry.is_lost()                          ? "lost"
                   : entry.silent_since || !entry.was_tried ? "silent"
                   : entry.report.draining()                ? "draining"
                                                            : "ready");
    *node.mutable_backends() = entry.report.backends();
    node.set_capacity(entry.report.capacity());
    node.set_problem(entry.problem);
    for (const auto& [name, count] : entry.report.sandboxes()) {
      if (!entry.is_lost() && name == project.value_or(name)) node.set_sandboxes(node.sandboxes() + count);
    }
  }
  return reply;
}

}  // namespace baton::gateway
