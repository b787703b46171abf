#include "base/rpc.h"

#include <grpcpp/grpcpp.h>

#include "base/files.h"
#include "base/run_identity.h"
#include "base/status.h"

namespace baton {
namespace {

// A host that has gone closes no connection, so both ends ping.
constexpr int kPingMillis = 20'000;
constexpr int kPingTimeoutMillis = 60'000;

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ServerCredentialsOf(const RunIdentity& identity) {
  grpc::SslServerCredentialsOptions options(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  ASSIGN_OR_RETURN(options.pem_root_certs, ReadFile(identity.certificate()));
  ASSIGN_OR_RETURN(std::string key, ReadFile(identity.key()));
  options.pem_key_cert_pairs.push_back({std::move(key), options.pem_root_certs});
  return grpc::SslServerCredentials(options);
}

// Null, for which gRPC makes a channel whose calls all fail, if the identity cannot be read.
std::shared_ptr<grpc::ChannelCredentials> ChannelCredentialsOf(const RunIdentity& identity) {
  const absl::StatusOr<std::string> certificate = ReadFile(identity.certificate());
  const absl::StatusOr<std::string> key = ReadFile(identity.key());
  if (!certificate.ok() || !key.ok()) return nullptr;
  return grpc::SslCredentials({*certificate, *key, *certificate});
}

}  // namespace

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongestMessage = 2000;  // It travels percent-encoded in a header of at most 8 KiB.
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message().substr(0, kLongestMessage))};
}

std::shared_ptr<grpc::Channel> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::optional<TlsAddress> remote = TlsAddress::Parse(address);
  if (!remote) return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  arguments.SetSslTargetNameOverride(RunIdentity::kName);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMillis);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMillis);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel("dns:///" + remote->Endpoint(), ChannelCredentialsOf(remote->identity), arguments);
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(const std::string& address, grpc::Service& service) {
  grpc::ServerBuilder builder;
  if (const std::optional<TlsAddress> remote = TlsAddress::Parse(address)) {
    ASSIGN_OR_RETURN(const std::shared_ptr<grpc::ServerCredentials> credentials, ServerCredentialsOf(remote->identity));
    builder.AddListeningPort(remote->ListeningEndpoint(), credentials);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMillis);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMillis);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kPingMillis / 2);
  } else {
    builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  }
  builder.SetMaxReceiveMessageSize(-1);
  // With the default of two idle pollers, every burst of calls creates and ends threads.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
  builder.RegisterService(&service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen on " + address);
  return server;
}

}  // namespace baton
