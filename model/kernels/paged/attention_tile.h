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

// Up to kTileQueries queries of one segment that use one KV head. With G = heads / kv_heads, query i is that of the
// segment's token i / G and the group's head i % G.
struct AttentionTile {
  const float* queries;  // These two point at query 0.
  float* output;
  const float* keys;  // These two point at the KV head's place in row 0 of their tables.
  const float* values;
  const int32_t* pages;
  int first_position;  // Of the segment.
  int first_query;
  int end_query;
};

void AttendTile(const AttentionShape& shape, const AttentionTile& tile);

}  // namespace baton
