#include "model/ranks/gloo.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <utility>
#include <vector>

#include "base/exceptions.h"
#include "base/status.h"

namespace baton {
namespace {

class C10dCollectives final : public Collectives {
 public:
  explicit C10dCollectives(c10::intrusive_ptr<c10d::Backend> backend) : backend_(std::move(backend)) {}

  int rank() const override { return backend_->getRank(); }
  int size() const override { return backend_->getSize(); }
  at::Device device() const override { return at::kCPU; }

  void Broadcast(const at::Tensor& values, int from) override {
    std::vector<at::Tensor> tensors = {values};
    backend_->broadcast(tensors, {.rootRank = from})->wait();
  }

  void Reduce(const at::Tensor& values, int to) override {
    std::vector<at::Tensor> tensors = {values};
    backend_->reduce(tensors, {.rootRank = to})->wait();
  }

  void AllReduce(const at::Tensor& values) override {
    std::vector<at::Tensor> tensors = {values};
    backend_->allreduce(tensors)->wait();
  }

  at::Tensor AllToAll(const at::Tensor& rows, Counts sent, Counts received) override {
    std::vector<int64_t> shape = rows.sizes().vec();
    std::vector<int64_t> incoming(received.begin(), received.end()), outgoing(sent.begin(), sent.end());
    shape[0] = std::reduce(incoming.begin(), incoming.end());
    at::Tensor input = rows, output = rows.new_empty(shape);
    backend_->alltoall_base(output, input, incoming, outgoing)->wait();
    return output;
  }

 private:
  const c10::intrusive_ptr<c10d::Backend> backend_;
};

}  // namespace

absl::StatusOr<GlooListener> GlooListener::Listen(const std::string& host) {
  GlooListener listener;
  const absl::Status listening = CatchExceptions("listening for the other ranks on " + host, [&] {
    listener.device_ = c10d::ProcessGroupGloo::createDeviceForHostname(host);
    return absl::OkStatus();
  });
  if (!listening.ok()) return BadInput(listening.message());
  return listener;
}

absl::StatusOr<std::unique_ptr<Collectives>> GlooListener::Connect(const std::filesystem::path& addresses, int rank,
                                                                   int size, absl::Duration timeout) const {
  const std::chrono::milliseconds limit = absl::ToChronoMilliseconds(timeout);
  c10::intrusive_ptr<c10d::Store> store;
  RETURN_IF_ERROR(CatchExceptions("locking and writing " + addresses.string(), [&] {
    store = c10::make_intrusive<c10d::FileStore>(addresses.string(), size);
    store->setTimeout(limit);
    store->add("ranks", 1);  // Fails on a file system without flock.
    return absl::OkStatus();
  }));
  c10::intrusive_ptr<c10d::Backend> backend;
  const absl::Status connected = CatchExceptions("connecting", [&] {
    const auto options = c10d::ProcessGroupGloo::Options::create(limit);
    options->devices = {device_};
    options->threads = 1;
    backend = c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, options);
    return absl::OkStatus();
  });
  if (!connected.ok()) return absl::UnavailableError(connected.message());
  return std::make_unique<C10dCollectives>(std::move(backend));
}

}  // namespace baton
