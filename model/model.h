// A language model, written once for the sampler and the trainer.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/division.h"
#include "model/facts.h"
#include "model/token_batch.h"
#include "model/weights.h"

namespace baton {

struct ModelOptions {
  bool random_init = false;  // Draw the weights from `seed` instead of reading them.
  uint64_t seed = 0;
  bool exact_kv = false;       // Turns off the architecture's KV rounding.
  std::string device = "cpu";  // A LibTorch device name.
  // For serving only: matrices stay in the checkpoint's format, and Engram's tables in its files, which must then not
  // change. Results have the same bits. It has no effect on random weights, or off the CPU.
  bool packed = false;
  // Linear layers other than routers, indexers and adapters multiply in bfloat16, from copies of their weights. All
  // else stays float32. It overrides `packed`.
  bool bfloat16 = false;
  // With ranks, this process allocates, reads and writes only the parameters that it holds.
  Division division;
};

struct ForwardResult {
  at::Tensor hidden;   // [rows of TokenBatch::Decoder, hidden size], after the final norm.
  at::Tensor routing;  // The experts used: [T, MoE layers, experts per token], int32, contiguous, on the CPU.
};

class Blueprint;
class Drafter;

// Const methods may run on several threads at once, but not while anyone changes the weights. A forward pass records a
// graph if some parameter is trainable and gradients are enabled; a sampler that shares a trainer's model holds a
// c10::InferenceMode or an at::NoGradGuard.
class Model {
 public:
  // Reads a folder in Hugging Face layout. Every parameter starts frozen. BadInput for an unusable configuration,
  // checkpoint or device, or weights too large for memory; all but non-finite values are found before allocating.
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::filesystem::path& folder,
                                                     const ModelOptions& options = {});
  ~Model();

  const ModelFacts& facts() const;
  const Weights& weights() const;
  at::Device device() const;
  const Ranks* ranks() const;  // Null unless it is divided.

  // `replay`, if defined, is shaped like ForwardResult::routing and fixes the experts; their weights still come from
  // the router. Where a token's experts in a layer are -1, it chooses freely. The caller has checked that tokens,
  // positions and experts are in range.
  ForwardResult Forward(TokenBatch& batch, const at::Tensor& replay = {}) const;

  // Gives logits: head()(hidden) is [N, vocabulary] for any N rows of hidden states. It has no bias and no adapter, and
  // its weight may be the embedding.
  const Linear& head() const;

  // Null if the model has no draft stages.
  const Drafter* drafter() const;

  // Makes every differentiable parameter trainable. The weights must not be packed.
  void TrainAllWeights();

  // Adds trainable adapters (A as PEFT draws it, B zero), which every later forward pass applies. Call it at most
  // once. BadInput for a rank below 1, or a target that names no adaptable module.
  absl::Status AttachLora(const LoraOptions& options);

  // In the order of Weights::parameters(). One that a batch does not reach, such as an idle expert, gets no gradient.
  // Only those that this rank holds.
  std::vector<const Parameter*> TrainableParameters() const;

  // Call this after changing parameters in place. It brings the copies in bfloat16, if any, up to date.
  void RefreshRoundedCopies();

  // A frozen model with the present weights and adapters. It copies the trainable tensors and shares the others.
  std::unique_ptr<Model> Snapshot() const;

  // Overwrites all parameters but the adapters, in place, from another checkpoint of the same shape. After a BadInput
  // for non-finite values the weights are a mixture; other BadInputs change nothing. Packed matrices are replaced
  // instead, and meanwhile take memory twice.
  absl::Status Reload(const std::filesystem::path& folder);

  // Writes all parameters but the adapters to `folder` in Hugging Face layout, as float32, with the configuration,
  // tokenizer and chat template of the folder that the model was loaded from. Files and folder are synced. It is not
  // atomic: write to a new folder and rename that. The weights must not be packed.
  // Each rank of a divided model writes its shard, and rank 0 the other files too.
  absl::Status Save(const std::filesystem::path& folder) const;

  // Of those files, only the tokenizer, chat template and generation settings.
  absl::Status SaveTokenizer(const std::filesystem::path& folder) const;

  // XXH3 of every parameter's values in float32, adapters included. It depends neither on the device nor on packing,
  // nor on the division. All ranks call it together; it uses Ranks::files.
  uint64_t Checksum() const;

 private:
  Model(std::unique_ptr<Blueprint> blueprint, at::Device device, bool packed);

  std::unique_ptr<Blueprint> blueprint_;
  at::Device device_;
  bool packed_;
};

}  // namespace baton
