#include "rollout/coordinator/setup_layers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/verifier.h"

namespace baton {
namespace {

// No less than a sandbox's disk needs, which holds whole pages and has room for one entry in each 16 KiB.
int64_t DiskBytes(const proto::Task& task, const proto::ExecResult& setup, const std::filesystem::path& blobs) {
  constexpr int64_t kPageBytes = 4 << 10;
  constexpr int64_t kEntryBytes = 16 << 10;
  int64_t bytes = 0;
  for (const proto::TaskFile& file : task.files()) bytes += std::ssize(file.text()) + kPageBytes;
  for (const proto::FileChange& change : setup.changes()) {
    bytes += std::ssize(change.content()) + kPageBytes;
    if (change.blob().empty()) continue;
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(blobs / change.blob().substr(0, 2) / change.blob(), error);
    if (!error) bytes += static_cast<int64_t>(size);
  }
  return std::max(bytes, kEntryBytes * (task.files_size() + setup.changes_size()));
}

}  // namespace

void SetupLayers::Make(const std::string& sandbox, const proto::Task& task, const proto::Dispatched& dispatched,
                       const proto::ExecResult& setup, OnLayer done) {
  const int64_t threshold = job_.sandbox().setup_layer_mb() << 20;
  const int group_size = dispatched.held_out() ? job_.eval().samples() : job_.train().group_size();
  if (threshold == 0 || group_size == 1 || fitness_ == Fitness::kUnfit || SetupFailed(setup) ||
      !IsFullyRecorded(setup)) {
    return done(std::nullopt);
  }
  proto::SetupLayer layer;
  layer.set_bytes(DiskBytes(task, setup, blobs_));
  if (layer.bytes() < threshold) return done(std::nullopt);
  link_.Snapshot(sandbox, [this, layer, done = std::move(done)](absl::StatusOr<std::string> image) mutable {
    if (!image.ok()) return Decline(image.status().message(), done);
    layer.set_image(*std::move(image));
    fitness_ == Fitness::kFit ? done(layer) : Try(std::move(layer), std::move(done));
  });
}

// Before Linux 6.6 a sandbox cannot replace a folder of its image, and the agent would pay for that.
void SetupLayers::Try(proto::SetupLayer layer, OnLayer done) {
  proto::SandboxSpec spec = TaskSandbox(job_, {});
  spec.set_image(layer.image());
  proto::Command command = TrialCommand();
  *command.add_files() = Deletion(kWorkspace);
  *command.add_files() = NewFolder(kWorkspace);
  auto on_result = [this, layer = std::move(layer), done = std::move(done)](absl::StatusOr<proto::ExecResult> result) {
    if (!result.ok()) return Decline(result.status().message(), done);
    fitness_ = result->environment_crashed() ? Fitness::kUnfit : Fitness::kFit;
    fitness_ == Fitness::kFit ? done(layer) : Decline(result->output(), done);
  };
  // The setup's sandbox is held meanwhile, so waiting for memory could be waiting for ourselves.
  link_.RunOnceUnlessFull(std::move(spec), std::move(command), std::move(on_result));
}

void SetupLayers::Decline(std::string_view cause, const OnLayer& done) {
  if (!std::exchange(has_warned_, true)) {
    warn_(absl::StrCat("a setup's files could not become a layer, so they are written into each sandbox: ", cause));
  }
  done(std::nullopt);
}

}  // namespace baton
