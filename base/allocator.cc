#include "base/allocator.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>

namespace baton {
namespace {

constexpr int kLargestKeptBlock = 32 << 20;  // The most that glibc allows.

}  // namespace

void KeepFreedMemory() {
  ::mallopt(M_MMAP_THRESHOLD, kLargestKeptBlock);
  ::mallopt(M_TRIM_THRESHOLD, -1);
}

void PreferHugePages(void* block, size_t bytes) {
  if (bytes < kLargestKeptBlock) return;
  const size_t page = ::sysconf(_SC_PAGESIZE);
  if (std::align(page, page, block, bytes) != nullptr) ::madvise(block, bytes / page * page, MADV_HUGEPAGE);
}

}  // namespace baton
