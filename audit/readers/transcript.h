// Builds a trajectory from a conversation, in the order in which things were said.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "audit/readers/logged_call.h"
#include "audit/trajectory.h"

namespace baton::audit {

class Transcript {
 public:
  // From the system or the user: the prompt before the first reply, and afterwards a result with no id.
  void AddInput(std::string_view text, std::optional<int> exit_code = std::nullopt);

  // With no `calls`, any that are written in the text are used.
  void AddReply(std::string_view text, std::string reasoning = "", std::vector<LoggedCall> calls = {});
  // For a log that says exactly what ran.
  void AddParsedReply(std::string text, std::string reasoning, const std::vector<LoggedCall>& calls);

  // With no known id, it answers the latest reply's first call that has no result, or else adds to the last step's.
  void AddResult(std::string_view call_id, std::string_view text, std::optional<int> exit_code = std::nullopt);
  // One result for all of the latest reply's calls, as a terminal's screen is.
  void AddJointResult(std::string_view text, std::optional<int> exit_code);

  void AddUnread(std::string sentence);

  // The harness ran fenced shell blocks. Otherwise that is assumed only of a conversation that makes no call.
  void RunFencedCommands() { runs_fences_ = true; }

  bool has_reply() const { return !trajectory_.steps.empty(); }
  bool has_call(std::string_view id) const { return step_of_call_.contains(id); }

  Trajectory Finish() &&;

 private:
  void AddCall(const LoggedCall& call, Step& step);
  void Answer(size_t index, std::string_view text, std::optional<int> exit_code);

  Trajectory trajectory_;
  absl::flat_hash_map<std::string, size_t> step_of_call_;
  std::vector<bool> answered_;        // For each step.
  size_t unanswered_ = 0;             // No step before this one gets a result that has no id.
  std::vector<size_t> bare_replies_;  // The steps of the replies in which AddReply found no call.
  bool made_call_ = false;
  bool runs_fences_ = false;
  size_t unread_ = 0;
};

}  // namespace baton::audit
