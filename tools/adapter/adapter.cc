#include "tools/adapter/adapter.h"

#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/exceptions.h"
#include "base/host_name.h"
#include "base/rpc.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/worker.grpc.pb.h"
#include "tools/worker/heartbeat.h"
#include "trainer/manifest.h"

namespace baton {
namespace {

constexpr absl::Duration kJoinTimeout = absl::Seconds(30);
constexpr std::chrono::milliseconds kPauseAfterNothing(250);

// The first thread to get here has the last word.
[[noreturn]] void Leave(const absl::Status& status) {
  static auto* const first = new std::mutex;
  first->lock();
  std::_Exit(ReportAndExitCode(status));
}

class Adapter {
 public:
  Adapter(const AdapterOptions& options, Server& server)
      : options_(options), server_(server), coordinator_(proto::Coordinator::NewStub(Dial(options.coordinator))) {}

  absl::Status Run() {
    RETURN_IF_ERROR(Join());
    heartbeat_.emplace(*coordinator_, lease_,
                       Heartbeat::Listeners{.on_notice = [] { std::_Exit(kExitPreempted); }, .on_lost = Leave});
    RETURN_IF_ERROR(WithContext(server_.Prepare(lease_.spec()), options_.server_name));
    stream_ = coordinator_->Serve(&stream_context_);
    Send({});
    for (proto::InferenceCommand command; stream_->Read(&command); command.Clear()) {
      if (command.has_load()) RETURN_IF_ERROR(Load(command.load()));
      for (const uint64_t id : command.cancel()) threads_.erase(id);
      for (proto::GenerateRequest& request : *command.mutable_generate()) Start(std::move(request));
      for (const uint64_t id : TakeEnded()) threads_.erase(id);
    }
    StopAll();
    return WithContext(FromGrpc(stream_->Finish()), "the worker lost the coordinator");
  }

 private:
  absl::Status Join() {
    proto::JoinRequest request;
    request.set_inference(true);
    request.set_host(HostName());
    request.set_pid(::getpid());
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    context.set_deadline(absl::ToChronoTime(absl::Now() + kJoinTimeout));
    return WithContext(FromGrpc(coordinator_->Join(&context, request, &lease_)),
                       "cannot join the coordinator at " + options_.coordinator);
  }

  // Requests in progress end. The coordinator sends each again, with the tokens that it has recorded, once the new
  // weights are confirmed.
  absl::Status Load(const proto::WeightVersion& weights) {
    StopAll();
    NoteProgress();
    absl::Status files = CheckFiles(weights);
    if (files.ok()) {
      const absl::Status loaded =
          server_.Load(weights.location().empty() ? lease_.spec().model().folder() : weights.location());
      if (!loaded.ok()) files = CheckFiles(weights);  // The trainer deletes them when it is two versions ahead.
      if (files.ok()) {
        RETURN_IF_ERROR(WithContext(
            loaded, absl::StrCat(options_.server_name, " did not load weight version ", weights.version())));
      }
    }
    version_ = files.ok() ? weights.version() : 0;
    proto::InferenceReport report;
    if (files.ok()) {
      *report.mutable_loaded() = weights;
    } else {
      report.mutable_load_failed()->set_version(weights.version());
      report.mutable_load_failed()->set_error(ToValidUtf8(files.message()));
    }
    Send(std::move(report));
    return absl::OkStatus();
  }

  // The engines load whatever they find, and cannot compute our checksum.
  static absl::Status CheckFiles(const proto::WeightVersion& weights) {
    return weights.location().empty() ? absl::OkStatus() : VerifyManifest(weights.location());
  }

  void Start(proto::GenerateRequest request) {
    const uint64_t id = request.id();
    threads_[id] = std::jthread([this, request = std::move(request)](const std::stop_token& stop) {
      proto::GenerateChunk last;
      last.set_finish(proto::GenerateChunk::LENGTH);
      if (const absl::Status status = WithContext(Generate(request, stop), options_.server_name); !status.ok()) {
        if (!absl::IsInternal(status)) Leave(status);
        last.set_finish(proto::GenerateChunk::FAILED);
        last.set_error(ToValidUtf8(status.message()));
      }
      SendChunk(request.id(), std::move(last));
      const std::scoped_lock lock(mutex_);
      ended_.push_back(request.id());
    });
  }

  // OK if the coordinator should ask again for whatever it still wants.
  absl::Status Generate(const proto::GenerateRequest& request, const std::stop_token& stop) {
    if (version_ == 0) return absl::OkStatus();
    NoteRequest();
    bool emitted = false;
    absl::Status status = CatchExceptions("reading its reply", [&] {
      return server_.Generate(request, stop, [&](proto::GenerateChunk chunk) {
        emitted = true;
        NoteProgress();
        SendChunk(request.id(), std::move(chunk));
      });
    });
    if (absl::IsCancelled(status) || absl::IsInternal(status)) NoteProgress();
    if (absl::IsCancelled(status)) return absl::OkStatus();
    if (!status.ok() && !absl::IsAborted(status)) return status;
    if (emitted) return absl::OkStatus();

    std::unique_lock lock(mutex_);
    if (MonotonicNow() - fruitless_since_ >= options_.timeout) {
      return absl::UnavailableError(absl::StrCat("it has given no token for ", absl::FormatDuration(options_.timeout),
                                                 status.ok() ? "" : ": ", status.message()));
    }
    std::condition_variable_any().wait_for(lock, stop, kPauseAfterNothing, [] { return false; });
    return absl::OkStatus();
  }

  void NoteRequest() {
    const std::scoped_lock lock(mutex_);
    fruitless_since_ = std::min(fruitless_since_, MonotonicNow());
  }

  void NoteProgress() {
    const std::scoped_lock lock(mutex_);
    fruitless_since_ = absl::InfiniteFuture();
  }

  std::vector<uint64_t> TakeEnded() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(ended_, {});
  }

  void StopAll() {
    for (auto& [id, thread] : threads_) thread.request_stop();
    threads_.clear();
  }

  void SendChunk(uint64_t id, proto::GenerateChunk chunk) {
    chunk.set_request_id(id);
    chunk.mutable_sampled()->set_weight_version(version_);
    proto::InferenceReport report;
    *report.add_chunks() = std::move(chunk);
    Send(std::move(report));
  }

  // When a write fails so does the next read, and that finds the cause.
  void Send(proto::InferenceReport report) {
    report.set_epoch(lease_.epoch());
    const std::scoped_lock lock(writing_);
    stream_->Write(report);
  }

  const AdapterOptions& options_;
  Server& server_;
  const std::unique_ptr<proto::Coordinator::Stub> coordinator_;
  proto::Lease lease_;
  std::optional<Heartbeat> heartbeat_;
  grpc::ClientContext stream_context_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::InferenceReport, proto::InferenceCommand>> stream_;
  std::mutex writing_;

  uint64_t version_ = 0;  // 0 while no weights are confirmed. It changes only while there are no threads.

  std::mutex mutex_;  // Guards these two.
  std::vector<uint64_t> ended_;
  absl::Time fruitless_since_ = absl::InfiniteFuture();

  std::map<uint64_t, std::jthread> threads_;  // One for each request, by its id.
};

}  // namespace

void RunAdapter(const AdapterOptions& options, Server& server) {
  Adapter adapter(options, server);
  Leave(CatchExceptions("the adapter", [&] { return adapter.Run(); }));
}

}  // namespace baton
