// The programs that machines are run with, and the files that are made for them once on each host.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/image/local_cache.h"

namespace baton::vm {

using Pin = std::unique_ptr<image::LocalCache::Pin>;

// One layer of an image, as a folder of this host.
struct LayerSource {
  std::string id;  // Empty for a folder that is no stored layer.
  std::filesystem::path folder;
  bool may_change = false;
};

// Thread-safe.
class Runtime {
 public:
  // The first call on a host fetches QEMU and a kernel, by running `setup_program`.
  static absl::StatusOr<std::unique_ptr<Runtime>> Open(const std::filesystem::path& setup_program,
                                                       const std::filesystem::path& guest_program);

  std::string name() const { return folder_.filename(); }
  // The image of QEMU's container, which has the kernel as /boot/vmlinuz.
  std::filesystem::path root() const { return folder_ / "root"; }
  LayerSource modules() const { return {.folder = folder_ / "modules"}; }
  // Holds "initrd", and the guest's program as "guest". Its name changes with them.
  const std::filesystem::path& boot_files() const { return boot_files_->folder(); }
  image::LocalCache& cache() const { return *cache_; }

  // Holds "erofs": the whole layer in one file that a machine can map. Its name stands for the content.
  absl::StatusOr<Pin> ObtainLayer(const LayerSource& layer) const;

  // Each creates a sparse file. The first has room for about `bytes` of files, and the second for the changes to a
  // disk of that size.
  absl::Status MakeDataDisk(const std::filesystem::path& path, int64_t bytes) const;
  absl::Status MakeOverlayDisk(const std::filesystem::path& path, int64_t bytes) const;

 private:
  Runtime() = default;
  absl::Status RunTool(std::vector<std::string> argv) const;

  std::filesystem::path folder_;
  std::unique_ptr<image::LocalCache> cache_;
  Pin boot_files_;
};

// The size of the file that MakeDataDisk makes.
int64_t DataDiskBytes(int64_t bytes);

}  // namespace baton::vm
