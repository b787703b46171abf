// Include before any Highway header. The x86 targets left out add nothing for float32 and would each compile every
// kernel once more. The scalable ones forbid arrays of vectors.
#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
