// Gives a rank the parameters that other ranks hold, a layer at a time, and gives those ranks the gradients.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "model/model.h"

namespace baton {

// It serves the forward and backward passes of one step. All ranks make the same calls and passes together; it uses
// Ranks::tensors. What lies outside the layers, such as the embedding and the head, is borrowed for the whole step.
//
// The backward pass relies on autograd running a graph's nodes in the reverse order of their making, as it does on one
// device: every node of a layer then runs between the gates on either side of it.
class BorrowedWeights final : public LayerGate {
 public:
  // `model` is divided for training, and outlives this.
  explicit BorrowedWeights(const Model& model);
  BorrowedWeights(const BorrowedWeights&) = delete;
  BorrowedWeights& operator=(const BorrowedWeights&) = delete;
  ~BorrowedWeights() override;

  at::Tensor Pass(int layer, const at::Tensor& state) override;

  // After the last backward pass. Each rank's parameters then have the sum of all ranks' gradients.
  void Finish();

 private:
  // What one rank holds of one layer. It travels as one tensor, and so do its gradients.
  struct Loan {
    std::vector<const Parameter*> parameters;
    std::vector<const Parameter*> trainable;  // Some of those.
    at::Tensor values;                        // These two are flat parts of a buffer.
    at::Tensor gradients;
    std::vector<at::Tensor> rounded_copies;
  };
  using Loans = std::vector<Loan>;  // By owner.

  // Gives all of `layers` the same memory, so only one can be borrowed at a time.
  void ShareBuffers(std::span<Loans> layers) const;

  void Borrow(Loans& loans, bool with_gradients) const;
  void ReturnGradients(Loans& loans) const;
  void Release(Loans& loans) const;

  Collectives& ranks_;
  Loans outside_layers_;
  std::vector<Loans> layers_;
};

}  // namespace baton
