// Calls to the gRPC side.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/completion_queue.h>

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox.grpc.pb.h"
#include "proto/sandbox_session.grpc.pb.h"
#include "sandbox/service/protocol.h"

namespace baton::sandbox::http {

using NodeStub = proto::SandboxNode::Stub;
using ProcessesStub = proto::SandboxProcesses::Stub;
using FilesStub = proto::SandboxFiles::Stub;

struct Backend {
  explicit Backend(const std::shared_ptr<grpc::Channel>& channel)
      : node(channel), processes(channel), files(channel), functions(channel) {}

  NodeStub node;
  ProcessesStub processes;
  FilesStub files;
  proto::FnCall::Stub functions;
};

struct Credentials {
  std::string key;
  std::string project;
};

// On whose behalf calls are made, and what cancels them.
struct Caller {
  template <typename Stub, typename In, typename Out>
  absl::StatusOr<Out> Call(Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const In&, Out*),
                           const In& in) const;

  Backend& backend;
  Credentials credentials;
  std::stop_token cancelled;
  bool id_is_new = false;  // See kNewIdMetadata.
};

class CallContext {
 public:
  explicit CallContext(const Caller& caller) : cancellation_(caller.cancelled, Cancel{&context_}) {
    context_.AddMetadata(kKeyMetadata, absl::StrCat(kKeyPrefix, caller.credentials.key));
    context_.AddMetadata(kProjectMetadata, caller.credentials.project);
    if (caller.id_is_new) context_.AddMetadata(kNewIdMetadata, "1");
  }

  grpc::ClientContext* get() { return &context_; }

 private:
  struct Cancel {
    void operator()() const { context->TryCancel(); }
    grpc::ClientContext* context;
  };

  grpc::ClientContext context_;
  std::stop_callback<Cancel> cancellation_;
};

template <typename Stub, typename In, typename Out>
absl::StatusOr<Out> Caller::Call(Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const In&, Out*),
                                 const In& in) const {
  CallContext context(*this);
  Out out;
  RETURN_IF_ERROR(FromGrpc((stub.*method)(context.get(), in, &out)));
  return out;
}

// A stream from the server that can be awaited for a limited time. It has no thread, and reads one event ahead at most.
// Destruction cancels the call. One thread at a time may use it.
template <typename Event>
class Subscription {
 public:
  using Reader = std::unique_ptr<grpc::ClientAsyncReader<Event>>;

  template <typename Stub, typename In>
  Subscription(const Caller& caller, Stub& stub,
               Reader (Stub::*prepare)(grpc::ClientContext*, const In&, grpc::CompletionQueue*), const In& in)
      : context_(caller), reader_((stub.*prepare)(context_.get(), in, &queue_)) {
    reader_->StartCall(this);
  }

  ~Subscription() {
    context_.get()->TryCancel();
    while (!has_ended()) Next(absl::InfiniteFuture());
    queue_.Shutdown();
    bool ok = false;
    for (void* tag = nullptr; queue_.Next(&tag, &ok);) {
    }
  }

  // Valid until the next call. Null if the stream has ended, or if nothing has come by `deadline`.
  const Event* Next(absl::Time deadline) {
    while (!has_ended()) {
      if (state_ == kIdle) {
        reader_->Read(&event_, this);
        state_ = kReading;
      }
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(deadline)) != grpc::CompletionQueue::GOT_EVENT) break;
      if (state_ == kFinishing) {
        state_ = kEnded;
      } else if (!ok) {
        reader_->Finish(&status_, this);
        state_ = kFinishing;
      } else if (std::exchange(state_, kIdle) == kReading) {
        return &event_;
      }
    }
    return nullptr;
  }

  bool has_ended() const { return state_ == kEnded; }
  absl::Status status() const { return has_ended() ? FromGrpc(status_) : absl::OkStatus(); }

  // For a stream that always has a first event.
  absl::StatusOr<const Event*> First() {
    if (const Event* event = Next(absl::InfiniteFuture())) return event;
    RETURN_IF_ERROR(status());
    return absl::InternalError("a stream from the node ended before it began");
  }

 private:
  enum State { kStarting, kIdle, kReading, kFinishing, kEnded };

  grpc::CompletionQueue queue_;
  CallContext context_;
  Reader reader_;
  State state_ = kStarting;
  Event event_;
  grpc::Status status_;
};

}  // namespace baton::sandbox::http
