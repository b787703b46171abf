// Hints that save page faults. They change no result.
#pragma once

#include <cstddef>

namespace baton {

// From now on malloc keeps freed blocks of up to 32 MiB for reuse, instead of returning them to the kernel.
void KeepFreedMemory();

// For an untouched block that is too large for malloc to keep; does nothing for a smaller one.
void PreferHugePages(void* block, size_t bytes);

}  // namespace baton
