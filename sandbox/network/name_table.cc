#include "sandbox/network/name_table.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <cstring>

#include "base/egress/rules.h"
#include "sandbox/guest/relay_protocol.h"

namespace baton::network {
namespace {

constexpr uint32_t kNameSlots = 1024;
// Both are whole multiples of the slots. Addresses come round so much later than slots that a stale one has no name.
constexpr uint32_t kFirstStandIn = guest::kStandInNetwork + kNameSlots;
constexpr uint32_t kStandIns = guest::kStandInCount - kNameSlots;

}  // namespace

// A change needs a new kStateVersion in sandbox/state_folder.h.
struct NameTable::Content {
  struct Slot {
    uint32_t stand_in;
    char name[254];
  };

  uint32_t assigned;
  Slot slots[kNameSlots];
};

NameTable::NameTable(Content* content)
    : content_(content, [](Content* mapped) { ::munmap(mapped, guest::kNameTableBytes); }) {
  static_assert(sizeof(Content) <= guest::kNameTableBytes);
}

std::optional<NameTable> NameTable::Map(int file) {
  // Touching a page that has been cut off, or a huge page that cannot be had, would kill this process.
  const int seals = ::fcntl(file, F_GET_SEALS);
  struct stat info{};
  struct statfs system{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file, &info) != 0 ||
      info.st_size != guest::kNameTableBytes || ::fstatfs(file, &system) != 0 || system.f_type != TMPFS_MAGIC) {
    return std::nullopt;
  }
  void* const mapped = ::mmap(nullptr, guest::kNameTableBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) return std::nullopt;
  return NameTable(static_cast<Content*>(mapped));
}

uint32_t NameTable::StandInFor(const std::string& name) {
  const uint32_t assigned = content_->assigned;
  for (uint32_t index = 0; index < std::min(assigned, kNameSlots); ++index) {
    const Content::Slot& slot = content_->slots[index];
    if (slot.stand_in != 0 && std::strncmp(slot.name, name.c_str(), sizeof slot.name) == 0) return slot.stand_in;
  }
  Content::Slot slot{.stand_in = kFirstStandIn + assigned % kStandIns};
  name.copy(slot.name, sizeof slot.name - 1);
  content_->slots[slot.stand_in % kNameSlots] = slot;
  content_->assigned = assigned + 1;
  return slot.stand_in;
}

std::optional<std::string> NameTable::NameOf(uint32_t stand_in) const {
  const Content::Slot slot = content_->slots[stand_in % kNameSlots];
  if (slot.stand_in != stand_in) return std::nullopt;
  return egress::CanonicalName({slot.name, ::strnlen(slot.name, sizeof slot.name)});
}

}  // namespace baton::network
