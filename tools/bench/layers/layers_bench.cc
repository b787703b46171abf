#include "tools/bench/layers/layers_bench.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdlib>
#include <sstream>
#include <string>

#include "base/files.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "sandbox/image/store.h"
#include "tools/bench/sandbox/bench_node.h"
#include "tools/bench/sandbox/timing.h"
#include "tools/sandbox/installation.h"

namespace baton {
namespace {

constexpr char kRunTest[] = R"(cat >test_clamp.py <<'END' &&
def test_clamp(): assert max(0, min(12, 9)) == 9
END
pytest -q test_clamp.py >/dev/null && stat --file-system --format '%b %f %S' /)";
// The toolkit is the image's own shared libraries, and the workspace its Python packages, so the test reads both.
constexpr char kMakeToolkitAndWorkspace[] = R"(set -e
mkdir -p toolkit/opt workspace/workspace archives/archives
cp -a "$0/usr/lib/x86_64-linux-gnu" toolkit/opt/toolkit
cp -a "$0/usr/lib/python3/dist-packages" workspace/workspace/packages
tar -czf archives/archives/toolkit.tar.gz -C toolkit opt
tar -czf archives/archives/workspace.tar.gz -C workspace workspace)";
constexpr char kUseToolkitAndWorkspace[] = "export LD_LIBRARY_PATH=/opt/toolkit PYTHONPATH=/workspace/packages && ";
constexpr char kUnpackArchives[] =
    "tar -xzf /archives/toolkit.tar.gz --no-same-owner -C / && tar -xzf /archives/workspace.tar.gz --no-same-owner -C "
    "/ && ";

struct Side {
  const char* loading;
  proto::SandboxSpec spec;
  std::string script;
  std::vector<double> seconds;
  std::vector<double> written_megabytes;  // To the node's cache and the sandboxes' own disks.
  std::vector<double> fetched_bytes;      // On demand.
};

// Of the files in folders called `folder`, or of all.
int64_t BytesBelow(const fs::path& root, std::string_view folder = "") {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(root, error), end; !error && entry != end; entry.increment(error)) {
    struct stat info{};
    if (::lstat(entry->path().c_str(), &info) != 0) continue;
    if (folder.empty()) bytes += info.st_blocks * S_BLKSIZE;
    if (entry->path().parent_path().filename() == folder) bytes += info.st_size;
  }
  return bytes;
}

absl::StatusOr<std::string> ImportFolder(image::Store& store, const fs::path& path) {
  const UniqueFd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid()) return ErrnoError("cannot open " + path.string());
  proto::Image image;
  ASSIGN_OR_RETURN(*image.add_layers(), store.AddFolder(folder.get(), {}));
  return store.AddImage(image);
}

absl::Status RunBurst(Side& side, int sandboxes) {
  const ScratchFolder scratch;
  ::setenv("BATON_SCRATCH", scratch.path().c_str(), 1);
  ::setenv("BATON_LAYER_LOADING", side.loading, 1);
  ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> node, BenchNode::Start());
  RETURN_IF_ERROR(node->RunOnce(ScriptCommand("true")));  // The node is up, and has loaded no layer.
  std::atomic<int> serial = 0;
  std::atomic<int64_t> written = 0;
  const auto run_one = [&]() -> absl::Status {
    const std::string id = absl::StrCat("burst-", ++serial);
    RETURN_IF_ERROR(node->Create(id, side.spec));
    proto::Command command = ScriptCommand(side.script);
    command.set_timeout_seconds(110);
    ASSIGN_OR_RETURN(const proto::ExecResult result, node->Exec(id, command));
    int64_t blocks = 0, free_blocks = 0, block_bytes = 0;
    if (std::istringstream words(result.output()); !(words >> blocks >> free_blocks >> block_bytes))
      return absl::InternalError("cannot read a sandbox's use of its disk: " + result.output());
    written += (blocks - free_blocks) * block_bytes;
    return node->Destroy(id);
  };
  ASSIGN_OR_RETURN(const double milliseconds, Milliseconds([&] { return Repeat(run_one, sandboxes, sandboxes); }));
  side.seconds.push_back(milliseconds / 1000);
  side.written_megabytes.push_back(static_cast<double>(written + BytesBelow(scratch.path())) / 1e6);
  side.fetched_bytes.push_back(BytesBelow(scratch.path(), "chunks"));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunLayersBench(const LayersBenchOptions& options) {
  const ScratchFolder work;
  const fs::path base = sandbox::InstalledPlatform().base_image;
  // Set before there are threads, so that later changes only replace values.
  ::setenv("BATON_IMAGE_STORE", (work.path() / "store").c_str(), 1);
  ::setenv("BATON_SCRATCH", (work.path() / "scratch").c_str(), 1);
  ::setenv("BATON_LAYER_LOADING", "", 1);
  ::unsetenv("BATON_LAYER_CACHE_MB");
  ASSIGN_OR_RETURN(const std::unique_ptr<image::Store> store, image::Store::Open(work.path() / "store"));

  Side on_demand{.loading = "on_demand", .script = kRunTest};
  ASSIGN_OR_RETURN(*on_demand.spec.mutable_image(), ImportFolder(*store, base));
  const double image_bytes = BytesBelow(work.path() / "store", "packs");
  Side eager{.loading = "eager", .spec = on_demand.spec, .script = kRunTest};

  ASSIGN_OR_RETURN(const CapturedOutput made,
                   RunAndCapture({.argv = {"sh", "-c", kMakeToolkitAndWorkspace, base}, .folder = work.path()}));
  if (made.exit_code != 0) return absl::InternalError("cannot make the benchmark's toolkit and workspace");
  Side layers{.loading = "on_demand", .script = absl::StrCat(kUseToolkitAndWorkspace, kRunTest)};
  ASSIGN_OR_RETURN(*layers.spec.add_layers(), ImportFolder(*store, work.path() / "workspace"));
  ASSIGN_OR_RETURN(*layers.spec.add_layers(), ImportFolder(*store, work.path() / "toolkit"));
  Side archives{.loading = "on_demand", .script = kUnpackArchives + layers.script};
  archives.spec.add_layers(work.path() / "archives");

  for (int round = 0; round < options.rounds; ++round) {
    const bool ours_first = round % 2 == 0;
    for (Side* side : ours_first ? std::vector{&on_demand, &eager, &layers, &archives}
                                 : std::vector{&eager, &on_demand, &archives, &layers}) {
      RETURN_IF_ERROR(RunBurst(*side, options.sandboxes));
    }
  }
  return std::vector<BenchRow>{
      {"on_demand_time", "s", Median(on_demand.seconds), Median(eager.seconds), "eager loading"},
      {"on_demand_written", "MB", Median(on_demand.written_megabytes), Median(eager.written_megabytes),
       "eager loading"},
      {"on_demand_fetched", "% of the image", 100 * Median(on_demand.fetched_bytes) / image_bytes},
      {"layers_time", "s", Median(layers.seconds), Median(archives.seconds), "tar.gz"},
      {"layers_written", "MB", Median(layers.written_megabytes), Median(archives.written_megabytes), "tar.gz"},
  };
}

}  // namespace baton
