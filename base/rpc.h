// gRPC set-up shared by every client and server.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class Channel;
class Server;
class Service;
class Status;
}  // namespace grpc

namespace baton {

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

// `address` is "unix:/path", or as base/run_identity.h has it for another host.
// Messages may be as large as Protobuf allows, and a lost server is redialled promptly.
std::shared_ptr<grpc::Channel> Dial(const std::string& address);

// Serves `service`, which must outlive the server, with a thread for each call in progress.
absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(const std::string& address, grpc::Service& service);

}  // namespace baton
