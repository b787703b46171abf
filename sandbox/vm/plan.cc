#include "sandbox/vm/plan.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/container/kernel.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/image/manifest.h"
#include "sandbox/state_folder.h"

namespace baton::vm {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int kMaxCpus = 128;
constexpr int64_t kMaxRamBytes = int64_t{512} << 30;  // With the layers, it must fit 40 bits of address.
constexpr int64_t kMaxDiskBytes = int64_t{4} << 40;   // The data disk counts its blocks in 32 bits.

// Through a read-only mount where the kernel can make one, since the container of an ordinary user is the file's owner.
absl::StatusOr<UniqueFd> OpenReadOnly(const fs::path& path) {
  const UniqueFd mount(kernel::CloneMount(path.c_str()));
  const bool is_guarded = mount.valid() && kernel::MakeMountReadOnly(mount.get()) == 0;
  const std::string name = is_guarded ? absl::StrCat("/proc/self/fd/", mount.get()) : path.string();
  UniqueFd file(::open(name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file.valid()) return ErrnoError("cannot open " + path.string());
  return file;
}

int64_t SizeOf(const Pin& layer) {
  std::error_code ignored;
  return static_cast<int64_t>(fs::file_size(layer->folder() / "erofs", ignored));
}

// Adds what tells this version of the file from others to `identity`.
absl::StatusOr<Plan::OwnDisk> OpenOwnDisk(const fs::path& path, std::string& identity) {
  if (!path.is_absolute()) return BadInput("the disk ", path.string(), " is not an absolute path");
  absl::StatusOr<UniqueFd> file = OpenReadOnly(path);
  if (!file.ok()) return BadInput(file.status().message());
  struct stat info{};
  union {
    struct {  // Of qcow2, big-endian.
      uint32_t magic, version;
      uint64_t backing_name_offset;
      uint32_t backing_name_bytes, cluster_bits;
      uint64_t bytes;
    } header;
    uint16_t words[256] = {};
  } start;
  if (::fstat(file->get(), &info) != 0 || !S_ISREG(info.st_mode) ||
      ::pread(file->get(), &start, sizeof start, 0) != sizeof start) {
    return BadInput("the disk ", path.string(), " is not a disk image");
  }
  absl::StrAppend(&identity, " ", info.st_ino, " ", info.st_size, " ", info.st_ctim.tv_sec, ".", info.st_ctim.tv_nsec);
  constexpr uint32_t kQcow2Magic = 0x514649fb;
  constexpr uint16_t kBootSignature = 0xaa55;
  if (be32toh(start.header.magic) != kQcow2Magic) {
    if (start.words[255] == kBootSignature) return Plan::OwnDisk{*std::move(file), "raw", info.st_size};
    return BadInput("the disk ", path.string(), " is neither qcow2 nor a raw disk with a boot sector");
  }
  if (start.header.backing_name_offset != 0) {
    return BadInput("the disk ", path.string(),
                    " needs a backing file; make it whole with `qemu-img convert -O qcow2`");
  }
  const uint64_t bytes = be64toh(start.header.bytes);
  if (bytes > kMaxDiskBytes) return BadInput("the disk ", path.string(), " is larger than 4 TiB");
  return Plan::OwnDisk{*std::move(file), "qcow2", static_cast<int64_t>(bytes)};
}

class CommandWriter {
 public:
  explicit CommandWriter(const Plan& plan) : plan_(plan) {}

  // `words` are separated by spaces.
  template <typename... Pieces>
  void Add(const Pieces&... words) {
    for (const std::string_view word : absl::StrSplit(absl::StrCat(words...), ' ')) command_.argv.emplace_back(word);
  }

  int Hand(UniqueFd fd) {
    command_.fds.push_back(std::move(fd));
    return guest::RunScript::kFirstHandedFd + static_cast<int>(command_.fds.size()) - 1;
  }

  void AddMachine() {
    const bool is_minimal = plan_.wishes.kind <= Boot::Kind::kMicro;
    Add("/usr/bin/qemu-system-x86_64 -name baton-vm -nodefaults -no-user-config -display none -serial stdio");
    Add("-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    // A machine that ends itself is left standing, so that it can be told from a QEMU that is ended from outside.
    Add("-action reboot=shutdown,shutdown=pause,panic=pause -boot reboot-timeout=0");
    // Not QEMU's machine "microvm", on which a kernel cannot use virtio-pmem.
    Add("-machine q35,usb=off,vmport=off,mem-merge=", plan_.wishes.merge_pages ? "on" : "off",
        is_minimal ? ",sata=off,smbus=off,smm=off,i8042=off" : "");
    Add(plan_.wishes.with_kvm ? "-accel kvm -cpu host" : "-accel tcg,tb-size=64 -cpu max,la57=off");
    int64_t mapped_bytes = 2 * kMiB;
    for (const Pin& layer : plan_.layers) mapped_bytes += SizeOf(layer);
    Add("-smp ", plan_.cpus, " -m ", plan_.ram_bytes, "B,slots=1,maxmem=", plan_.ram_bytes + mapped_bytes, "B");
    Add("-device virtio-balloon-pci,free-page-reporting=on -device pvpanic-pci");
    Add("-netdev user,id=net,ipv6=off,net=", kNetwork, ",host=", kGatewayAddress, ",dns=", kNameServerAddress,
        ",dhcpstart=", kOwnAddress, " -device virtio-net-pci,netdev=net,romfile=");
  }

  void AddSockets(UniqueFd monitor, UniqueFd port) {
    Add("-chardev socket,id=monitor,server=on,wait=off,fd=", Hand(std::move(monitor)), " -mon monitor,mode=control");
    Add("-chardev socket,id=port,server=on,wait=off,fd=", Hand(std::move(port)));
    Add("-device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=port,name=", kPortName);
  }

  // Flushes are not passed on: a disk is durable only as part of a snapshot.
  void AddDrive(const std::string& name, UniqueFd file, const std::string& options) {
    const int fd = Hand(std::move(file));
    Add("-add-fd fd=", fd, ",set=", fd, " -blockdev node-name=", name, ",", options,
        ",cache.no-flush=on,file.driver=file,file.locking=off,file.filename=/dev/fdset/", fd);
  }

  void AddDisk(const std::string& name, UniqueFd file, const std::string& options, const std::string& more = "") {
    AddDrive(name, std::move(file), options);
    Add("-device virtio-blk-pci,drive=", name, ",serial=", name, more, NextAddress());
  }

  absl::Status AddKernelAndLayers() {
    ASSIGN_OR_RETURN(UniqueFd initrd, OpenReadOnly(plan_.runtime->boot_files() / "initrd"));
    Add("-kernel /boot/vmlinuz -initrd /proc/self/fd/", Hand(std::move(initrd)), " -append");
    // The agent is root in there, so the kernel has nothing to guard from it.
    command_.argv.emplace_back(
        "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check -- vm");
    for (int index = 0; const Pin& layer : plan_.layers) {
      const std::string name = absl::StrCat(kLayerDisk, index++);
      ASSIGN_OR_RETURN(UniqueFd file, OpenReadOnly(layer->folder() / "erofs"));
      if (!plan_.wishes.shares_layers) {
        AddDisk(name, std::move(file), "driver=raw,read-only=on");
        continue;
      }
      Add("-object memory-backend-file,share=on,readonly=on,id=", name, ",size=", SizeOf(layer),
          ",mem-path=/proc/self/fd/", Hand(std::move(file)), " -device virtio-pmem-pci,memdev=", name, NextAddress());
    }
    return absl::OkStatus();
  }

  absl::Status AddOwnDisk(UniqueFd changes) {
    const Plan::OwnDisk& disk = *plan_.own_disk;
    AddDrive("original", UniqueFd(::fcntl(disk.file.get(), F_DUPFD_CLOEXEC, 0)), "read-only=on,driver=" + disk.format);
    AddDisk("system", std::move(changes), "driver=qcow2,backing=original", ",bootindex=0");
    ASSIGN_OR_RETURN(UniqueFd program, OpenReadOnly(plan_.runtime->boot_files() / "guest"));
    AddDisk(kProgramDisk, std::move(program), "driver=raw,read-only=on");
    return absl::OkStatus();
  }

  QemuCommand Finish() && { return std::move(command_); }

 private:
  // In the order in which the kernel numbers them, and eight to a slot, since an image may have 128 layers.
  std::string NextAddress() {
    constexpr int kFirstSlot = 8;
    const int index = addresses_++;
    return absl::StrFormat(",addr=%x.%x,multifunction=on,disable-legacy=on", kFirstSlot + index / 8, index % 8);
  }

  const Plan& plan_;
  QemuCommand command_;
  int addresses_ = 0;
};

}  // namespace

absl::StatusOr<Plan> Plan::Make(const Runtime& runtime, Wishes wishes) {
  Plan plan{.runtime = &runtime, .wishes = std::move(wishes)};
  const container::Limits& limits = plan.wishes.limits;
  if (limits.memory_bytes > kMaxRamBytes || limits.disk_bytes > kMaxDiskBytes || limits.cpus > kMaxCpus) {
    return BadInput("a virtual machine has at most 512 GiB of memory, 4 TiB of disk and ", kMaxCpus, " CPUs");
  }
  plan.cpus = std::max(1, static_cast<int>(std::ceil(limits.cpus)));
  std::string identity =
      absl::StrCat(sandbox::kStateVersion, " ", runtime.name(), " ", static_cast<int>(plan.wishes.kind), " ",
                   plan.wishes.with_kvm, " ", plan.wishes.shares_layers, " ", plan.cpus, " ", limits.memory_bytes, " ",
                   limits.disk_bytes, " ", limits.pids);
  std::vector<LayerSource> sources = plan.wishes.layers;
  if (!sources.empty()) sources.insert(sources.begin(), runtime.modules());
  int64_t described_bytes = limits.memory_bytes;
  for (const LayerSource& source : sources) {
    ASSIGN_OR_RETURN(plan.layers.emplace_back(), runtime.ObtainLayer(source));
    absl::StrAppend(&identity, " ", plan.layers.back()->folder().filename().string());
    described_bytes += SizeOf(plan.layers.back());
  }
  if (plan.wishes.kind == Boot::Kind::kOwnDisk) {
    ASSIGN_OR_RETURN(plan.own_disk, OpenOwnDisk(plan.wishes.own_disk, identity));
  }
  // The kernel needs room of its own, and 64 bytes to describe each page of memory or of a layer.
  constexpr int64_t kKernelBytes = 128 * kMiB;
  plan.ram_bytes = image::RoundUp(limits.memory_bytes + kKernelBytes + described_bytes / 48, 2 * kMiB);
  plan.fingerprint = Sha256Hex(identity);
  return plan;
}

Boot Plan::BootRequest() const {
  return {wishes.kind, std::ssize(layers), wishes.shares_layers, wishes.limits.memory_bytes, wishes.limits.pids};
}

container::Limits Plan::HostLimits() const {
  constexpr int64_t kQemuBytes = 384 * kMiB;
  constexpr int kQemuThreads = 128;
  // The disk counts if the folder that holds it is in memory.
  return {.memory_bytes = ram_bytes + ram_bytes / 64 + kQemuBytes + wishes.limits.disk_bytes,
          .disk_bytes = kMiB,
          .pids = kQemuThreads + cpus,
          .cpus = wishes.limits.cpus,
          .cpu_class = wishes.limits.cpu_class};
}

std::vector<int64_t> Plan::DiskBounds() const {
  std::vector<int64_t> bounds = {DataDiskBytes(wishes.limits.disk_bytes)};
  if (own_disk) bounds.push_back(own_disk->bytes + own_disk->bytes / 64 + 64 * kMiB);
  return bounds;
}

absl::StatusOr<QemuCommand> QemuCommand::Make(const Plan& plan, std::span<const UniqueFd> disks, UniqueFd monitor,
                                              UniqueFd port, bool awaits_memory) {
  const auto copy = [&](size_t index) { return UniqueFd(::fcntl(disks[index].get(), F_DUPFD_CLOEXEC, 0)); };
  CommandWriter writer(plan);
  writer.AddMachine();
  writer.AddSockets(std::move(monitor), std::move(port));
  RETURN_IF_ERROR(plan.own_disk ? writer.AddOwnDisk(copy(1)) : writer.AddKernelAndLayers());
  writer.AddDisk(kDataDisk, copy(0), "driver=raw");
  if (awaits_memory) writer.Add("-S -incoming defer");
  return std::move(writer).Finish();
}

}  // namespace baton::vm
