// Gives a rank the parameters that other ranks hold, a layer at a time, and gives those ranks the gradients.
#pragma once

#include <ATen/core/Tensor.h>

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
  // The parameters of one layer that one rank holds, which travel as one tensor.
  struct Loan {
    int owner = 0;
    std::vector<const Parameter*> parameters;
    std::vector<const Parameter*> trainable;  // Some of those.
    std::vector<at::Tensor> memory;
    at::Tensor gradients;
  };
  using Loans = std::vector<Loan>;  // By owner.

  void Borrow(Loans& loans, bool with_gradients) const;
  void ReturnGradients(Loans& loans) const;
  void Release(Loans& loans) const;

  Collectives& ranks_;
  Loans outside_layers_;
  std::vector<Loans> layers_;
};

}  // namespace baton
