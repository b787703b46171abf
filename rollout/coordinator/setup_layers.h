// Turning a setup's changes into a layer, so that they need not be written into each of a group's sandboxes.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "proto/ledger.pb.h"
#include "rollout/coordinator/sandbox_link.h"

namespace baton {

// Loop thread only.
class SetupLayers {
 public:
  using OnLayer = std::function<void(std::optional<proto::SetupLayer>)>;

  SetupLayers(const proto::Job& job, SandboxLink& link, std::filesystem::path blobs,
              std::function<void(const std::string&)> warn)
      : job_(job), link_(link), blobs_(std::move(blobs)), warn_(std::move(warn)) {}

  // `setup` is the one command that `sandbox` has run. There is no layer if it is not worth one, and then `done` is
  // called at once; nor if anything fails.
  void Make(const std::string& sandbox, const proto::Task& task, const proto::Dispatched& dispatched,
            const proto::ExecResult& setup, OnLayer done);

 private:
  enum class Fitness { kUnknown, kFit, kUnfit };

  void Try(proto::SetupLayer layer, OnLayer done);
  void Decline(std::string_view cause, const OnLayer& done);

  const proto::Job& job_;
  SandboxLink& link_;
  const std::filesystem::path blobs_;
  const std::function<void(const std::string&)> warn_;
  Fitness fitness_ = Fitness::kUnknown;  // Of the node, for sandboxes whose workspace is in a layer.
  bool has_warned_ = false;
};

}  // namespace baton
