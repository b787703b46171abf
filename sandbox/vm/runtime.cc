#include "sandbox/vm/runtime.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "sandbox/image/erofs_index.h"
#include "sandbox/image/folder_reader.h"
#include "sandbox/image/scratch.h"

namespace baton::vm {
namespace {

// QEMU opens these anew, as its container's user. Their folder is private.
absl::StatusOr<UniqueFd> CreateReadableFile(const fs::path& path) {
  UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid() || ::fchmod(file.get(), 0644) != 0) return ErrnoError("cannot create " + path.string());
  return file;
}

// An entry of a cpio archive in the "newc" format. The kernel unpacks one archive after another.
void AppendToArchive(std::string& archive, std::string_view name, mode_t mode, std::string_view content) {
  archive += "070701";
  for (const size_t field :
       std::to_array<size_t>({0, mode, 0, 0, 1, 0, content.size(), 0, 0, 0, 0, name.size() + 1, 0})) {
    absl::StrAppendFormat(&archive, "%08x", field);
  }
  archive.append(name).resize(image::RoundUp(std::ssize(archive) + 1, 4));
  archive.append(content).resize(image::RoundUp(std::ssize(archive), 4));
}

absl::StatusOr<int64_t> WriteBootFiles(const fs::path& root, const std::string& guest, const fs::path& folder) {
  ASSIGN_OR_RETURN(std::string initrd, ReadFile(root / "boot/initrd"));
  AppendToArchive(initrd, "init", S_IFREG | 0755, guest);
  AppendToArchive(initrd, "TRAILER!!!", 0, "");
  for (const auto& [name, bytes] : {std::pair<const char*, std::string_view>{"initrd", initrd}, {"guest", guest}}) {
    ASSIGN_OR_RETURN(const UniqueFd file, CreateReadableFile(folder / name));
    RETURN_IF_ERROR(WriteAll(file.get(), bytes));
  }
  return std::ssize(initrd) + std::ssize(guest);
}

absl::StatusOr<int64_t> WriteWholeLayer(const image::Draft& draft, const fs::path& path) {
  ASSIGN_OR_RETURN(const UniqueFd file, CreateReadableFile(path));
  const std::string index = image::MakeErofsHead(draft.layer);
  RETURN_IF_ERROR(WriteAll(file.get(), index));
  int64_t end = std::ssize(index);
  std::string buffer;
  for (int entry = 0; entry < draft.layer.entries_size(); ++entry) {
    constexpr int64_t kStepBytes = 1 << 20;
    const int64_t size = draft.layer.entries(entry).size();
    for (int64_t offset = 0; offset < size; offset += kStepBytes) {
      buffer.resize(std::min(kStepBytes, size - offset));
      RETURN_IF_ERROR(draft.read(entry, offset, buffer));
      RETURN_IF_ERROR(image::WriteSparselyAt(file.get(), end + offset, buffer));
    }
    end += image::RoundUp(size, image::kBlockBytes);
  }
  constexpr int64_t kMemorySectionBytes = 2 << 20;  // A kernel takes persistent memory in these.
  end = image::RoundUp(end, kMemorySectionBytes);
  if (::ftruncate(file.get(), end) != 0) return ErrnoError("cannot write " + path.string());
  return end;
}

int64_t InodesFor(int64_t bytes) {
  constexpr int64_t kBytesPerFile = 16 << 10;  // As in a container.
  return std::max<int64_t>(bytes / kBytesPerFile, 1024);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Open(const fs::path& setup_program, const fs::path& guest_program) {
  ASSIGN_OR_RETURN(const CapturedOutput setup, RunAndCapture({.argv = {setup_program}}));
  if (setup.exit_code != 0) return absl::InternalError("cannot fetch QEMU and a kernel; `baton doctor --vm` shows why");
  std::unique_ptr<Runtime> runtime(new Runtime);
  runtime->folder_ = fs::absolute(absl::StripTrailingAsciiWhitespace(setup.output));
  ASSIGN_OR_RETURN(const fs::path scratch, image::OpenScratch());
  ASSIGN_OR_RETURN(runtime->cache_, image::LocalCache::Open(scratch, image::Presence::Role::kNode));
  ASSIGN_OR_RETURN(const std::string guest, ReadFile(guest_program));
  ASSIGN_OR_RETURN(runtime->boot_files_,
                   runtime->cache_->Obtain(Sha256Hex(runtime->name() + guest), "boot", [&](const fs::path& folder) {
                     return WriteBootFiles(runtime->root(), guest, folder);
                   }));
  return runtime;
}

absl::StatusOr<Pin> Runtime::ObtainLayer(const LayerSource& layer) const {
  const UniqueFd folder(::open(layer.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat info{};
  if (!folder.valid() || ::fstat(folder.get(), &info) != 0) return ErrnoError("cannot open " + layer.folder.string());
  const auto list = [&] { return image::ReadFolder(folder.get(), {.is_writable_layer = !layer.id.empty()}); };
  std::optional<image::Draft> draft;
  std::string identity = layer.id;
  if (identity.empty()) identity = absl::StrCat(layer.folder.string(), " ", info.st_ino, " ", info.st_mtime);
  if (layer.may_change) {
    ASSIGN_OR_RETURN(draft, list());
    identity += draft->layer.SerializeAsString();
  }
  return cache_->Obtain(Sha256Hex(identity), "whole", [&](const fs::path& place) -> absl::StatusOr<int64_t> {
    if (!draft) {
      ASSIGN_OR_RETURN(draft, list());
    }
    return WriteWholeLayer(*draft, place / "erofs");
  });
}

// On the host, since these tools read nothing of a machine's.
absl::Status Runtime::RunTool(std::vector<std::string> argv) const {
  const std::string tool = argv.front();
  const fs::path libraries = root() / "usr/lib/x86_64-linux-gnu";
  argv.front() = root() / tool;
  argv.insert(argv.begin(),
              {"env", "MKE2FS_CONFIG=/dev/null", libraries / "ld-linux-x86-64.so.2", "--library-path", libraries});
  ASSIGN_OR_RETURN(const CapturedOutput run, RunAndCapture({.argv = std::move(argv)}));
  return run.exit_code == 0 ? absl::OkStatus() : absl::InternalError(absl::StrCat(tool, " ended with ", run.exit_code));
}

int64_t DataDiskBytes(int64_t bytes) {
  constexpr int64_t kInodeBytes = 256;
  constexpr int64_t kOtherMetadataBytes = 256 << 10;
  return image::RoundUp(bytes + InodesFor(bytes) * kInodeBytes + kOtherMetadataBytes, image::kBlockBytes);
}

// Ext4 reads no other features. There is no journal, since a disk never outlives its machine's memory.
absl::Status Runtime::MakeDataDisk(const fs::path& path, int64_t bytes) const {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid() || ::ftruncate(file.get(), DataDiskBytes(bytes)) != 0)
    return ErrnoError("cannot create " + path.string());
  constexpr char kFeatures[] =
      "none,extent,filetype,ext_attr,dir_index,dir_nlink,extra_isize,flex_bg,large_file,sparse_super,"
      "sparse_super2,uninit_bg";
  return RunTool({"usr/sbin/mke2fs", "-qF", "-Tdefault", "-b4096", "-I256", "-m0", absl::StrCat("-N", InodesFor(bytes)),
                  "-O", kFeatures, "-E", "num_backup_sb=0,lazy_itable_init=1,nodiscard,root_owner=0:0", path});
}

absl::Status Runtime::MakeOverlayDisk(const fs::path& path, int64_t bytes) const {
  return RunTool({"usr/bin/qemu-img", "create", "-q", "-f", "qcow2", path, absl::StrCat(bytes)});
}

}  // namespace baton::vm
