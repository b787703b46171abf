// The images of the sequences in progress, and the embeddings of their spans.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "model/image/spans.h"
#include "model/token_batch.h"

namespace baton {

// A span is embedded when a pass first needs one of its rows, so one whose tokens are all cached never is. The most
// recently used embeddings are kept for later chunks, replays and requests. Not thread-safe.
class ImageCache {
 public:
  struct Span {
    int position;
    at::Tensor embedding;
  };

  // `config` is ModelFacts::vision, and must outlive it.
  explicit ImageCache(const VisionConfig* config, int64_t max_bytes = int64_t{1} << 30)
      : config_(config), max_bytes_(max_bytes) {}

  // Gives `sequence` its next image, and marks the span in its `tokens`. BadInput as from MarkSpan, or if the file does
  // not decode or lies before the last one.
  absl::Status Add(uint64_t sequence, std::string_view file, int position, std::span<int32_t> tokens);

  void Forget(uint64_t sequence) { images_.erase(sequence); }

  // The span that covers a marked position.
  Span At(uint64_t sequence, int position, const SpanEmbedder& embed);

  // They belong to the weights that made them.
  void DropEmbeddings();

  int64_t embedded_spans() const { return embedded_spans_; }

 private:
  struct Image {
    ImageSpan span;
    std::string file;
  };
  // A file that is known to decode.
  struct Known {
    std::string digest;
    at::Tensor embedding;  // May be undefined.

    int64_t bytes() const;
  };

  Known& Touch(const std::string& digest);
  void Trim();

  const VisionConfig* config_;
  int64_t max_bytes_;
  absl::flat_hash_map<uint64_t, std::vector<Image>> images_;  // In order of position.
  std::list<Known> known_;                                    // The most recently used first.
  absl::flat_hash_map<std::string, std::list<Known>::iterator> by_digest_;
  int64_t bytes_ = 0;
  int64_t embedded_spans_ = 0;
};

}  // namespace baton
