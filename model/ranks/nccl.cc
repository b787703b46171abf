#include "model/ranks/nccl.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/accumulate.h>
#include <nccl.h>

#include <numeric>
#include <stdexcept>
#include <vector>

#include "base/exceptions.h"

namespace baton {
namespace {

void ThrowUnlessOk(ncclResult_t result) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(absl::StrCat("NCCL: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr)));
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(Collectives& host, at::Device device) : rank_(host.rank()), size_(host.size()), device_(device) {
    ncclUniqueId id{};
    if (rank_ == 0) ThrowUnlessOk(ncclGetUniqueId(&id));
    host.Broadcast(at::from_blob(&id, {sizeof(id)}, at::kByte), 0);
    const c10::DeviceGuard on_device(device_);
    ThrowUnlessOk(ncclCommInitRank(&communicator_, size_, id, rank_));
  }
  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;
  ~NcclCollectives() override { ncclCommAbort(communicator_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  at::Device device() const override { return device_; }

  void Broadcast(const at::Tensor& values, int from) override {
    const c10::DeviceGuard on_device(device_);
    ThrowUnlessOk(
        ncclBroadcast(values.data_ptr(), values.data_ptr(), values.nbytes(), ncclChar, from, communicator_, nullptr));
  }

  void Reduce(const at::Tensor& values, int to) override {
    const c10::DeviceGuard on_device(device_);
    float* floats = values.mutable_data_ptr<float>();
    ThrowUnlessOk(ncclReduce(floats, floats, values.numel(), ncclFloat, ncclSum, to, communicator_, nullptr));
  }

  void AllReduce(const at::Tensor& values) override {
    const c10::DeviceGuard on_device(device_);
    float* floats = values.mutable_data_ptr<float>();
    ThrowUnlessOk(ncclAllReduce(floats, floats, values.numel(), ncclFloat, ncclSum, communicator_, nullptr));
  }

  at::Tensor AllToAll(const at::Tensor& rows, Counts sent, Counts received) override {
    const c10::DeviceGuard on_device(device_);
    std::vector<int64_t> shape = rows.sizes().vec();
    shape[0] = std::reduce(received.begin(), received.end());
    at::Tensor output = rows.new_empty(shape);
    const int64_t row_bytes = c10::multiply_integers(rows.sizes().slice(1)) * rows.element_size();
    const char* from = static_cast<const char*>(rows.const_data_ptr());
    char* to = static_cast<char*>(output.mutable_data_ptr());
    ThrowUnlessOk(ncclGroupStart());
    for (int peer = 0; peer < size_; ++peer) {
      const int64_t outgoing = sent[peer] * row_bytes, incoming = received[peer] * row_bytes;
      if (outgoing > 0) ThrowUnlessOk(ncclSend(from, outgoing, ncclChar, peer, communicator_, nullptr));
      if (incoming > 0) ThrowUnlessOk(ncclRecv(to, incoming, ncclChar, peer, communicator_, nullptr));
      from += outgoing;
      to += incoming;
    }
    ThrowUnlessOk(ncclGroupEnd());
    return output;
  }

 private:
  const int rank_;
  const int size_;
  const at::Device device_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectNccl(Collectives& host, at::Device device) {
  return CatchExceptions("connecting the ranks' GPUs", [&]() -> absl::StatusOr<std::unique_ptr<Collectives>> {
    return std::make_unique<NcclCollectives>(host, device);
  });
}

}  // namespace baton
