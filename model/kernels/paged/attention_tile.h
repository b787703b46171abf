// The vectorised core of PagedAttention: one thread's unit of work.
#pragma once

#include <cstdint>

namespace baton {

inline constexpr int kTileQueries = 48;

struct AttentionShape {
  int heads;
  int kv_heads;
  int head_size;
  int page_tokens;
};

// Up to kTileQueries queries of one segment: the same range of those of each of some adjacent KV heads. With
// G = heads / kv_heads, a KV head's query i is that of the segment's token i / G and the group's head i % G.
struct AttentionTile {
  const float* queries;  // These two point at the first KV head's query 0.
  float* output;
  const float* keys;  // These two point at the first KV head's place in row 0 of their tables.
  const float* values;
  const int32_t* pages;
  int first_position;  // Of the segment.
  int kv_heads;
  int first_query;
  int end_query;
};

void AttendTile(const AttentionShape& shape, const AttentionTile& tile);

}  // namespace baton
