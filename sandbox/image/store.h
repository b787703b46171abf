// Layers and images, named by their content, in a folder or a bucket that many machines may share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/image.pb.h"

namespace baton::image {

struct Draft;

// Fills the start of the buffer and returns how much, or 0 at the end.
using ByteSource = std::function<absl::StatusOr<size_t>(std::span<char> buffer)>;

struct FolderOptions {
  // A sandbox's writable layer: whiteouts and opaque folders are kept, and what has another owner than the folder
  // itself is left out.
  bool is_writable_layer = false;
  int64_t max_bytes = INT64_MAX;  // With holes filled. Beyond it: InvalidArgument.
};

struct FoundImage {
  std::string id;
  proto::Image image;
};

struct ListedImage {
  std::string name;
  FoundImage found;
  int64_t bytes = 0;  // Of its layers, unpacked.
};

struct Collected {
  int64_t images = 0;
  int64_t layers = 0;
  int64_t bytes = 0;
};

// Ids are "sha256:" and 64 hex digits. Errors:
//   InvalidArgument: a bad name, archive or folder. NotFound: no such image. Unavailable: the store cannot be reached.
//   DataLoss: it holds something damaged. FailedPrecondition: it holds a newer format.
// Thread-safe.
class Store {
 public:
  // `location` is a folder or "s3://bucket/prefix". Nothing is read or created until it is needed.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& location);
  // $BATON_IMAGE_STORE, or else "baton/images" in the user's data folder.
  static std::string DefaultLocation();

  virtual ~Store() = default;

  // Absolute, if it is a folder.
  virtual const std::string& location() const = 0;

  // Each returns a layer's id. The input may be hostile. The archive is a tar file, plain or with gzip or zstd, with
  // OCI's whiteouts; it is read to its very end, so that its source can check a digest there.
  virtual absl::StatusOr<std::string> AddArchive(const ByteSource& archive) = 0;
  virtual absl::StatusOr<std::string> AddFolder(int folder, const FolderOptions& options) = 0;
  virtual absl::StatusOr<std::string> AddDraft(Draft& draft) = 0;

  virtual absl::StatusOr<std::string> AddImage(proto::Image image) = 0;

  // A name is as in Docker, and "python" means "python:latest". Names that start with "cache/" are Tag'd and found like
  // others, but are not listed, and count as unused.
  virtual absl::Status Tag(const std::string& name, const std::string& id) = 0;
  virtual absl::Status Untag(const std::string& name) = 0;
  virtual absl::StatusOr<FoundImage> Find(const std::string& name_or_id) = 0;
  virtual absl::StatusOr<std::vector<ListedImage>> List() = 0;

  // Of its files, unpacked.
  virtual absl::StatusOr<int64_t> LayerBytes(const std::string& id) = 0;

  // Deletes what no name leads to and nothing has added or used within `grace`.
  virtual absl::StatusOr<Collected> Collect(absl::Duration grace) = 0;
};

}  // namespace baton::image
