// Finding what has changed in the writable layer of an overlay.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "proto/node_state.pb.h"
#include "proto/sandbox.pb.h"
#include "sandbox/layer_folder.h"
#include "storage/blob_store.h"

namespace baton::sandbox {

// Whatever exceeds these is recorded as absent.
inline constexpr int kMaxRecordedDepth = 100;
inline constexpr size_t kMaxRecordedPathBytes = 2048;
inline constexpr int64_t kMaxRecordedFileBytes = int64_t{256} << 20;

// Larger files go to the blob store.
inline constexpr int64_t kMaxInlineBytes = 64 << 10;

// What the last scan saw at a path.
struct LayerEntry {
  // If this is the same and `settled`, the file need not be read again.
  struct Stamp {
    uint64_t inode = 0;
    int64_t ctime_nanos = 0;
    int64_t atime_nanos = 0;  // A write through mmap moves no other time on tmpfs.
    bool operator==(const Stamp&) const = default;
  };

  proto::FileChange::Kind kind = proto::FileChange::DELETED;
  uint32_t mode = 0;
  int64_t mtime_nanos = 0;
  int64_t size = 0;
  std::string digest;
  Stamp stamp;
  bool settled = false;  // The stamp was old enough that any later write must change it.
  bool opaque = false;   // A folder that hides the image's.
  std::map<std::string, LayerEntry> children;
};

// The layer is the agent's: no link is followed, no special file is read, and time and memory are bounded whatever it
// holds, even if it changes during a scan. Errors are the host's, and leave the recorder unusable. Not thread-safe.
class ChangeRecorder {
 public:
  // `blobs` must outlive the recorder. The recorded files fit in `capacity_bytes` even with holes filled and hard links
  // copied.
  ChangeRecorder(int64_t capacity_bytes, const BlobStore& blobs) : capacity_bytes_(capacity_bytes), blobs_(blobs) {}

  // Takes `layer` as it is for the starting point.
  absl::Status SetBaseline(LayerFolder& layer) { return Scan(layer, nullptr); }

  // Fills `changes` and `unrecorded_paths` with what differs from the last scan.
  absl::Status Record(LayerFolder& layer, proto::ExecResult& result) { return Scan(layer, &result); }

  // What the last scan saw, for another recorder to go on from. That one's first scan reads every file.
  proto::LayerBaseline Save() const;
  void Restore(const proto::LayerBaseline& baseline);

 private:
  absl::Status Scan(LayerFolder& layer, proto::ExecResult* result);

  int64_t capacity_bytes_;
  const BlobStore& blobs_;
  LayerEntry root_;
};

}  // namespace baton::sandbox
