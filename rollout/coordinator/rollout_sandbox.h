// One rollout's sandbox, which is built when it is first needed and again whenever it is lost.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/ledger.pb.h"
#include "rollout/coordinator/group_setup.h"
#include "rollout/coordinator/sandbox_link.h"
#include "rollout/episode/commands.h"
#include "rollout/record/rollout.h"

namespace baton {

// Loop thread only. It must be owned by a shared_ptr, since calls in progress keep it alive. After Release it never
// calls back and no longer reads what it was given.
class RolloutSandbox : public std::enable_shared_from_this<RolloutSandbox> {
 public:
  struct Owner {
    const proto::Job& job;
    const proto::Task& task;
    const Rollout& rollout;
    std::shared_ptr<GroupSetup> group;
    std::function<void(const proto::RolloutEvent&)> record;
  };

  // `alive`: the node has this rollout's sandbox from before a restart.
  RolloutSandbox(SandboxLink& link, Owner owner, bool alive);

  // A rebuilt sandbox has a new id, which counts only once the rebuilding is in the record. So one that a crash left
  // half replayed is never adopted.
  static std::string Id(uint64_t rollout, int rebuilds);

  const std::string& id() const { return id_; }
  bool exists() const { return state_ != State::kAbsent; }

  // Starts creating the sandbox if the agent has run nothing yet.
  void Prepare();

  // Destroys the sandbox, between commands. The next one is made from the record, or from the group's layer.
  void Discard();

  // Until the next Exec.
  void Pause();

  // One at a time. An error is our failure, or with InvalidArgument the task's.
  void Exec(std::string call_id, proto::Command command, SandboxLink::OnResult done);

  void Release();

 private:
  enum class State { kAbsent, kChanging, kAwake, kPaused };

  struct Call {
    std::string id;
    proto::Command command;
    SandboxLink::OnResult done;
  };

  void Advance();
  void Settle(State state);
  void Finish(absl::StatusOr<proto::ExecResult> result);
  void OnError(const absl::Status& status);
  void Build();
  void Replay(std::vector<RecordedCommand> commands, size_t next);
  void OnRebuilt(bool by_replay);

  SandboxLink& link_;
  const Owner owner_;
  std::string id_;
  State state_;
  std::optional<Call> call_;
  bool on_layer_;
  int losses_ = 0;
  bool released_ = false;
};

}  // namespace baton
