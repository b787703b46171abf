// Landlock, which the pinned kernel headers predate. With the standard library alone.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/unique_fd.h"

namespace baton::confined::landlock {

// The first version forbids every rename between folders, and so is of no use.
inline constexpr int64_t kWithFiles = 2;   // Linux 5.19.
inline constexpr int64_t kWithTcp = 4;     // Linux 6.7.
inline constexpr int64_t kWithScopes = 6;  // Linux 6.12.

inline constexpr long kCreateRuleset = 444;
inline constexpr long kAddRule = 445;
inline constexpr long kRestrictSelf = 446;

// 0 if the kernel lacks it or a filter hides it.
inline int64_t Version() { return std::max(0L, ::syscall(kCreateRuleset, nullptr, 0, /*version*/ 1)); }

inline bool Allow(int ruleset, int folder, uint64_t rights) {
  const struct [[gnu::packed]] {
    uint64_t rights;
    int32_t folder;
  } rule{rights, folder};
  return ::syscall(kAddRule, ruleset, /*path beneath*/ 1, &rule, 0) == 0;
}

// Leaves this process and its descendants the files below `root`, a view of `proc`, no TCP, and their own processes and
// abstract sockets, as far as `version` can. False, with errno set, on failure.
inline bool Restrict(int64_t version, int root, int proc) {
  if (version < kWithFiles) return true;
  constexpr uint64_t kEveryRight = (1 << 14) - 1;
  constexpr uint64_t kMakeDevices = 1 << 6 | 1 << 11;
  constexpr uint64_t kWriteReadAndList = 1 << 1 | 1 << 2 | 1 << 3;  // The guest writes to the agent's memory.
  constexpr uint64_t kBindAndConnect = 3;
  constexpr uint64_t kSocketsAndSignals = 3;
  const uint64_t handled[] = {kEveryRight, version >= kWithTcp ? kBindAndConnect : 0,
                              version >= kWithScopes ? kSocketsAndSignals : 0};
  const UniqueFd ruleset(static_cast<int>(::syscall(kCreateRuleset, handled, sizeof handled, 0)));
  return ruleset.valid() && Allow(ruleset.get(), root, kEveryRight & ~kMakeDevices) &&
         Allow(ruleset.get(), proc, kWriteReadAndList) && ::syscall(kRestrictSelf, ruleset.get(), 0) == 0;
}

}  // namespace baton::confined::landlock
