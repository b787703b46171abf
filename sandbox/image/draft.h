// A layer on its way from an archive or a folder to the store.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/image/manifest.h"

namespace baton::image {

struct Draft {
  proto::Layer layer;  // With entries only.
  // Fills the buffer from the FILE with that index. Not thread-safe.
  std::function<absl::Status(uint32_t index, int64_t offset, std::span<char> buffer)> read;
};

// Entries as they arrive, in any order. A file that appears in several places is hard-linked.
struct DraftNode {
  Entry entry;
  bool left_out = false;  // A special file, which takes its place without being listed.
  int64_t origin = 0;     // For the reader's own use.
  std::map<std::string, std::shared_ptr<DraftNode>, std::less<>> children;
};

// Drops setuid and setgid. With `open_to_owner`, the owner may use it as root could, since a sandbox's root has no
// capabilities.
Entry MakeEntry(Entry::Kind kind, mode_t mode, timespec mtime, bool open_to_owner);

// Lists a tree in the one order that makes equal trees equal layers. A folder's files are neighbours, as they are
// mostly read together. `origins` gets one for each entry.
proto::Layer ListTree(const DraftNode& root, std::vector<int64_t>& origins);

// Counts what a layer takes in. InvalidArgument beyond a limit.
class DraftBudget {
 public:
  explicit DraftBudget(int64_t max_bytes) : max_bytes_(std::min(max_bytes, kMaxLayerBytes)) {}

  absl::Status AddEntry(std::string_view name, std::string_view target);
  absl::Status AddContent(int64_t bytes);

 private:
  const int64_t max_bytes_;
  int64_t bytes_ = 0;
  int64_t entries_ = 0;
  int64_t text_bytes_ = 0;
};

absl::Status CheckPathSize(int64_t depth, int64_t path_bytes);

// OutOfRange if the file ends sooner.
absl::Status ReadAt(int fd, int64_t offset, std::span<char> buffer);

// Leaves a hole instead if all the bytes are zero.
absl::Status WriteSparselyAt(int fd, int64_t offset, std::string_view bytes);

}  // namespace baton::image
