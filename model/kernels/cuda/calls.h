// The arguments of each CUDA kernel. Pointers are to contiguous memory on the device.
#pragma once

#include <cstdint>
#include <variant>

#include "model/kernels/minifloat.h"
#include "model/kernels/token_draw.h"

namespace baton::cuda {

inline constexpr int kMaxHeadSize = 1024;
inline constexpr int kMaxSources = 4;

// Rows of floats, or packed rows.
struct Table {
  const void* data;
  int width;
  bool packed;
  BlockFormat format;

  BATON_HOST_DEVICE float At(int64_t row, int column) const {
    if (!packed) return static_cast<const float*>(data)[row * width + column];
    return format.Unpack(static_cast<const uint8_t*>(data) + row * format.Bytes(width), width, column);
  }
};

// Where the entries of each sequence lie in a table.
struct PageTables {
  const int32_t* pages;  // [sequences, pages_per_sequence]
  int64_t pages_per_sequence;
  int entries_per_page;

  BATON_HOST_DEVICE int64_t Row(int sequence, int entry) const {
    const int64_t page = pages[sequence * pages_per_sequence + entry / entries_per_page];
    return page * entries_per_page + entry % entries_per_page;
  }
};

struct TokenView {
  int32_t sequence;
  int32_t visible;  // The token sees this many of the sequence's first entries.
};

// A thread block packs kThreads blocks of values.
struct PackCall {
  static constexpr int kThreads = 128;
  const float* values;  // [rows, width]
  int64_t rows;
  int width;
  BlockFormat format;
  uint8_t* packed;
};

// A thread block for each token and head.
struct PagedAttentionCall {
  static constexpr int kThreads = 128;
  const float* queries;  // [T, heads, head_size], as is the output.
  const TokenView* tokens;
  int heads;
  int head_size;
  Table keys;
  Table values;
  PageTables pages;
  float* output;
};

// A thread block for each token and head.
struct SparseAttentionCall {
  static constexpr int kThreads = 128;
  struct Source {
    Table table;
    const int32_t* rows;  // [T, count]
    int count;
  };
  const float* queries;  // [T, heads, head_size], as is the output.
  const float* sinks;
  int heads;
  int head_size;
  int source_count;
  Source sources[kMaxSources];
  float* output;
};

// What the indexer's two kernels share. A token's candidates are the entries that it scores, in ascending order.
struct Candidates {
  const TokenView* tokens;
  int32_t* pool;  // [T, pool_blocks]
  int pool_blocks;
  int block_size;
  bool uses_pool;
  bool builds_pool;
  float* scores;  // [T, capacity]
  int capacity;
};

// A thread block for each token and each kThreads of the capacity.
struct ScoreCall {
  static constexpr int kThreads = 128;
  const float* vectors;       // [T, heads, keys.width]
  const float* head_weights;  // [T, heads]
  int heads;
  Table keys;
  PageTables pages;
  Candidates candidates;
};

// A thread block for each token.
struct SelectCall {
  static constexpr int kThreads = 256;
  Candidates candidates;
  int top_k;
  int32_t* best;  // [T, top_k], filled with -1.
};

// A thread block for each draw.
struct DrawCall {
  static constexpr int kThreads = 1024;
  const float* logits;  // [rows, vocabulary]
  int vocabulary;
  const TokenDraw* draws;
  DrawnToken* drawn;
};

using Call = std::variant<PackCall, PagedAttentionCall, SparseAttentionCall, ScoreCall, SelectCall, DrawCall>;

}  // namespace baton::cuda
