#include "sandbox/vm/body.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "sandbox/guest/relay_protocol.h"
#include "sandbox/vm/saved_files.h"

namespace baton::vm {
namespace {

constexpr const char* kDiskNames[] = {"data.disk", "system.disk"};
constexpr char kMemoryName[] = "memory";

absl::StatusOr<UniqueFd> OpenFile(const fs::path& path, int flags) {
  UniqueFd file(::open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!file.valid()) return ErrnoError("cannot open " + path.string());
  return file;
}

absl::StatusOr<std::vector<UniqueFd>> OpenDisks(const fs::path& folder, size_t count, int flags) {
  std::vector<UniqueFd> disks(count);
  for (size_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(disks[i], OpenFile(folder / kDiskNames[i], flags));
  }
  return disks;
}

absl::StatusOr<std::vector<UniqueFd>> CreateDisks(const fs::path& folder, size_t count) {
  RemoveDisks(folder);
  return OpenDisks(folder, count, O_RDWR | O_CREAT | O_EXCL);
}

int64_t MaxMemoryStreamBytes(const Plan& plan) { return 2 * plan.ram_bytes; }

int64_t BytesOnDisk(const UniqueFd& file) {
  struct stat info{};
  constexpr int64_t kStatBlockBytes = 512;
  return ::fstat(file.get(), &info) == 0 ? info.st_blocks * kStatBlockBytes : 0;
}

absl::Status Load(Qemu& qemu, absl::FunctionRef<absl::Status(ByteSink)> feed) {
  absl::Status status = qemu.LoadMemory(feed);
  if (status.ok() || absl::IsDataLoss(status)) return status;
  return absl::InternalError(absl::StrCat(status.message(), "; it said: ", qemu.LastWords()));
}

}  // namespace

void RemoveDisks(const fs::path& folder) {
  for (const char* name : kDiskNames) ::unlink((folder / name).c_str());
}

absl::StatusOr<Body> Body::Boot(const Qemu::Home& home, Plan plan) {
  RETURN_IF_ERROR(plan.runtime->MakeDataDisk(home.folder / kDiskNames[0], plan.wishes.limits.disk_bytes));
  if (plan.own_disk) RETURN_IF_ERROR(plan.runtime->MakeOverlayDisk(home.folder / kDiskNames[1], plan.own_disk->bytes));
  Body body;
  ASSIGN_OR_RETURN(body.disks, OpenDisks(home.folder, plan.DiskBounds().size(), O_RDWR));
  ASSIGN_OR_RETURN(body.qemu, Qemu::Start(home, std::move(plan), body.disks, /*awaits_memory=*/false));
  return body;
}

absl::StatusOr<Body> Body::FromTemplate(const Qemu::Home& home, Plan plan, const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<UniqueFd> originals, OpenDisks(folder, plan.DiskBounds().size(), O_RDONLY));
  ASSIGN_OR_RETURN(const UniqueFd memory, OpenFile(folder / kMemoryName, O_RDONLY));
  Body body;
  ASSIGN_OR_RETURN(body.disks, CreateDisks(home.folder, originals.size()));
  for (size_t i = 0; i < originals.size(); ++i)
    RETURN_IF_ERROR(CopySparseFile(originals[i].get(), body.disks[i].get()));
  ASSIGN_OR_RETURN(body.qemu, Qemu::Start(home, std::move(plan), body.disks, /*awaits_memory=*/true));
  RETURN_IF_ERROR(Load(*body.qemu, [&](ByteSink send) {
    std::vector<char> buffer(256 << 10);
    ssize_t count = 0;
    while ((count = ::read(memory.get(), buffer.data(), buffer.size())) > 0) {
      RETURN_IF_ERROR(send({buffer.data(), static_cast<size_t>(count)}));
    }
    return count == 0 ? absl::OkStatus() : ErrnoError("cannot read a machine's template");
  }));
  return body;
}

absl::StatusOr<Body> Body::FromBlobs(const Qemu::Home& home, Plan plan, const proto::SavedMachine& saved,
                                     const BlobStore& blobs) {
  const std::vector<int64_t> bounds = plan.DiskBounds();
  if (saved.fingerprint() != plan.fingerprint || saved.disks_size() != std::ssize(bounds)) {
    return BadInput("the machine was saved with another image, disk, QEMU, accelerator or version of Baton");
  }
  const int64_t memory_bound = MaxMemoryStreamBytes(plan);
  Body body;
  ASSIGN_OR_RETURN(body.disks, CreateDisks(home.folder, bounds.size()));
  for (int i = 0; i < saved.disks_size(); ++i)
    RETURN_IF_ERROR(LoadFile(saved.disks(i), blobs, bounds[i], body.disks[i].get()));
  ASSIGN_OR_RETURN(body.qemu, Qemu::Start(home, std::move(plan), body.disks, /*awaits_memory=*/true));
  ASSIGN_OR_RETURN(const UniqueFd names, body.qemu->OpenNames());
  RETURN_IF_ERROR(LoadFile(saved.names(), blobs, guest::kNameTableBytes, names.get()));
  RETURN_IF_ERROR(Load(*body.qemu, [&](ByteSink send) {
    return ForEachPiece(saved.memory(), blobs, memory_bound,
                        [&](int64_t, std::string_view bytes) { return send(bytes); });
  }));
  return body;
}

absl::StatusOr<Body> Body::Adopt(const Qemu::Home& home) {
  Body body;
  ASSIGN_OR_RETURN(body.qemu, Qemu::Adopt(home));
  const bool has_own_disk = ::access((home.folder / kDiskNames[1]).c_str(), F_OK) == 0;
  ASSIGN_OR_RETURN(body.disks, OpenDisks(home.folder, has_own_disk ? 2 : 1, O_RDONLY));
  return body;
}

absl::StatusOr<int64_t> Body::SaveAsTemplate(const Plan& plan, const fs::path& folder) const {
  ASSIGN_OR_RETURN(const UniqueFd memory, OpenFile(folder / kMemoryName, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(qemu->SaveMemory(MaxMemoryStreamBytes(plan),
                                   [&](std::string_view bytes) { return WriteAll(memory.get(), bytes); }));
  int64_t bytes = BytesOnDisk(memory);
  ASSIGN_OR_RETURN(const std::vector<UniqueFd> copies, CreateDisks(folder, disks.size()));
  for (size_t i = 0; i < disks.size(); ++i) {
    RETURN_IF_ERROR(CopySparseFile(disks[i].get(), copies[i].get()));
    bytes += BytesOnDisk(copies[i]);
  }
  return bytes;
}

// The disks come after the memory, with which QEMU writes out what it has kept back of them.
absl::StatusOr<proto::SavedMachine> Body::Save(const Plan& plan, const BlobStore& blobs) const {
  proto::SavedMachine saved;
  saved.set_version(kSavedMachineVersion);
  StreamSaver memory(blobs);
  RETURN_IF_ERROR(
      qemu->SaveMemory(MaxMemoryStreamBytes(plan), [&](std::string_view bytes) { return memory.Append(bytes); }));
  ASSIGN_OR_RETURN(*saved.mutable_memory(), memory.Finish());
  for (const UniqueFd& disk : disks) {
    ASSIGN_OR_RETURN(*saved.add_disks(), SaveFile(disk.get(), blobs));
  }
  ASSIGN_OR_RETURN(const UniqueFd names, qemu->OpenNames());
  ASSIGN_OR_RETURN(*saved.mutable_names(), SaveFile(names.get(), blobs));
  return saved;
}

}  // namespace baton::vm
