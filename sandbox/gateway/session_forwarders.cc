#include <optional>
#include <utility>

#include "base/status.h"
#include "proto/sandbox_blobs.grpc.pb.h"
#include "proto/sandbox_cluster.grpc.pb.h"
#include "proto/sandbox_session.grpc.pb.h"
#include "sandbox/gateway/services.h"

namespace baton::gateway {
namespace {

// The id of the sandbox that a request is about.
template <typename Request>
std::string& IdIn(Request& request) {
  if constexpr (std::is_same_v<Request, proto::SandboxRef>) {
    return *request.mutable_id();
  } else if constexpr (requires { request.sandbox(); }) {
    return IdIn(*request.mutable_sandbox());
  } else if constexpr (requires { request.process(); }) {
    return IdIn(*request.mutable_process());
  } else if constexpr (requires { request.folder(); }) {
    return IdIn(*request.mutable_folder());
  } else if constexpr (requires { request.source(); }) {
    return IdIn(*request.mutable_source());
  } else {
    return IdIn(*request.mutable_file());
  }
}

template <typename Stub, typename Request, typename Reply>
grpc::Status Forward(const Switchboard& board, grpc::ServerContext& call, Unary<Stub, Request, Reply> method,
                     const Request& request, Reply* reply) {
  return board.door.Answer(call, [&](Client& client) -> absl::Status {
    Request own = request;
    ASSIGN_OR_RETURN(const Route route, Unwrap(board.table, IdIn(own)));
    return CallNode(client, route, method, own, *reply);
  });
}

// One event is under way at a time, so a slow client holds up the node, as it would without a gateway.
template <typename Stub, typename Request, typename Event>
grpc::Status Forward(const Switchboard& board, grpc::ServerContext& call,
                     std::unique_ptr<grpc::ClientReader<Event>> (Stub::*method)(grpc::ClientContext*, const Request&),
                     const Request& request, grpc::ServerWriter<Event>* writer) {
  return board.door.Answer(call, [&](Client& client) -> absl::Status {
    Request own = request;
    ASSIGN_OR_RETURN(const Route route, Unwrap(board.table, IdIn(own)));
    NodeCall onward(client, route);
    Stub stub(route.channel);
    const std::unique_ptr<grpc::ClientReader<Event>> reader = (stub.*method)(onward.context(), own);
    for (Event event; reader->Read(&event);) {
      if (!writer->Write(event)) onward.context()->TryCancel();
    }
    return onward.Outcome(reader->Finish());
  });
}

#define BATON_FORWARD(Name, Request, Reply)                                                            \
  grpc::Status Name(grpc::ServerContext* call, const proto::Request* request, Reply* reply) override { \
    return Forward(board_, *call, &Stub::Name, *request, reply);                                       \
  }

class ProcessForwarder final : public proto::SandboxProcesses::Service {
 public:
  using Stub = proto::SandboxProcesses::Stub;

  explicit ProcessForwarder(const Switchboard& board) : board_(board) {}

  BATON_FORWARD(Start, StartProcessRequest, grpc::ServerWriter<proto::ProcessEvent>)
  BATON_FORWARD(Connect, ProcessRef, grpc::ServerWriter<proto::ProcessEvent>)
  BATON_FORWARD(List, SandboxRef, proto::ListProcessesReply)
  BATON_FORWARD(Control, ControlProcessRequest, proto::SessionDone)

 private:
  const Switchboard board_;
};

class FileForwarder final : public proto::SandboxFiles::Service {
 public:
  using Stub = proto::SandboxFiles::Stub;

  explicit FileForwarder(const Switchboard& board) : board_(board) {}

  BATON_FORWARD(Read, FileRef, grpc::ServerWriter<proto::FilePiece>)
  BATON_FORWARD(Stat, FileRef, proto::FileInfo)
  BATON_FORWARD(List, ListFilesRequest, proto::ListFilesReply)
  BATON_FORWARD(MakeFolder, FileRef, proto::FileInfo)
  BATON_FORWARD(Move, MoveFileRequest, proto::FileInfo)
  BATON_FORWARD(Remove, FileRef, proto::SessionDone)
  BATON_FORWARD(Watch, WatchFilesRequest, grpc::ServerWriter<proto::FileEvent>)

  grpc::Status Write(grpc::ServerContext* call, grpc::ServerReader<proto::WriteFileRequest>* reader,
                     proto::FileInfo* reply) override {
    return board_.door.Answer(*call, [&](Client& client) -> absl::Status {
      proto::WriteFileRequest piece;
      if (!reader->Read(&piece)) return BadInput("the first message must name the file");
      ASSIGN_OR_RETURN(const Route route, Unwrap(board_.table, IdIn(piece)));
      NodeCall onward(client, route);
      Stub stub(route.channel);
      const auto writer = stub.Write(onward.context(), reply);
      while (writer->Write(piece) && reader->Read(&piece)) continue;
      // The node must not take what a client has broken off for the whole file.
      if (call->IsCancelled()) onward.context()->TryCancel();
      writer->WritesDone();
      return onward.Outcome(writer->Finish());
    });
  }

 private:
  const Switchboard board_;
};

#undef BATON_FORWARD

class FnCallForwarder final : public proto::FnCall::Service {
 public:
  explicit FnCallForwarder(const Switchboard& board) : board_(board) {}

  grpc::Status Call(grpc::ServerContext* call, const proto::FnCallRequest* request,
                    proto::FnCallReply* reply) override {
    return board_.door.Answer(*call, [&](Client& client) {
      proto::FnCallRequest own = *request;
      return board_.dispatcher.Dispatch(client, {Order::kFnCall, *own.mutable_spec()}, [&](const Route& route) {
        return CallNode(client, route, &proto::FnCall::Stub::Call, own, *reply);
      });
    });
  }

 private:
  const Switchboard board_;
};

class BlobForwarder final : public proto::SandboxBlobs::Service {
 public:
  using Stub = proto::SandboxBlobs::Stub;

  explicit BlobForwarder(const Switchboard& board) : board_(board) {}

  grpc::Status FindMissing(grpc::ServerContext* call, const proto::BlobIds* request, proto::BlobIds* reply) override {
    return ToNamedNode(*call, &Stub::FindMissing, *request, *reply);
  }
  grpc::Status Put(grpc::ServerContext* call, const proto::Blob* request, proto::BlobId* reply) override {
    return ToNamedNode(*call, &Stub::Put, *request, *reply);
  }
  grpc::Status Get(grpc::ServerContext* call, const proto::BlobId* request, proto::Blob* reply) override {
    return ToNamedNode(*call, &Stub::Get, *request, *reply);
  }

 private:
  template <typename Request, typename Reply>
  grpc::Status ToNamedNode(grpc::ServerContext& call, Unary<Stub, Request, Reply> method, const Request& request,
                           Reply& reply) {
    return board_.door.Answer(call, [&](Client& client) -> absl::Status {
      const std::string node(sandbox::MetadataValue(call, sandbox::kNodeMetadata));
      if (!sandbox::IsNodeName(node)) {
        return BadInput("a gateway keeps no blobs; name a node in the metadata ", sandbox::kNodeMetadata);
      }
      ASSIGN_OR_RETURN(const Route route, board_.table.Find(node));
      return CallNode(client, route, method, request, reply);
    });
  }

  const Switchboard board_;
};

class NodeLister final : public proto::Gateway::Service {
 public:
  explicit NodeLister(const Switchboard& board) : board_(board) {}

  grpc::Status ListNodes(grpc::ServerContext* call, const proto::ListNodesRequest* /*request*/,
                         proto::ListNodesReply* reply) override {
    return board_.door.Answer(*call, [&](Client& client) {
      const bool sees_all = client.project == sandbox::kDefaultProject;
      *reply = board_.table.Describe(sees_all ? std::nullopt : std::optional(client.project));
      return absl::OkStatus();
    });
  }

 private:
  const Switchboard board_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> NewSessionForwarders(const Switchboard& board) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<ProcessForwarder>(board));
  services.push_back(std::make_unique<FileForwarder>(board));
  services.push_back(std::make_unique<FnCallForwarder>(board));
  services.push_back(std::make_unique<BlobForwarder>(board));
  services.push_back(std::make_unique<NodeLister>(board));
  return services;
}

}  // namespace baton::gateway
