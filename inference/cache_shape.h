// How many bytes a model's cache takes, and how an engine divides its budget. Free of tensors.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "inference/scheduler.h"
#include "model/facts.h"
#include "proto/worker.pb.h"

namespace baton {

// The size of a stream's entry in the cache: packed, or else float32.
int64_t EntryBytes(const StreamSpec& stream);

// A page holds the streams without a window for a run of positions. A slot holds those with one, each as a ring.
struct CacheShape {
  // BadInput if the streams' entries fit evenly only in a huge page.
  static absl::StatusOr<CacheShape> For(const ModelFacts& facts, int draft_tokens = 0);

  // A stream's entries in one page or slot. 0 for that of a draft that is not used.
  int64_t Entries(const StreamSpec& stream) const;

  int page_tokens = 0;  // No entry lies across two pages.
  int window_slack = 0;
  bool drafts = false;
  int64_t page_bytes = 0;
  int64_t slot_bytes = 0;
};

struct EngineLimits {
  // Fields of `spec` that are 0 get the defaults of docs/inference.md. BadInput if one is out of range, or the cache is
  // too small to use.
  static absl::StatusOr<EngineLimits> For(const ModelFacts& facts, const proto::EngineSpec& spec);

  CacheShape shape;
  SchedulerOptions scheduler;
  int max_context = 0;
  int draft_tokens = 0;
};

}  // namespace baton
