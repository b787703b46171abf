#include "tools/service/operator_commands.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/rpc.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/sandbox_cluster.grpc.pb.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/remote.h"
#include "tools/service/flags.h"

namespace baton::sandbox {
namespace {

struct Target {
  static absl::StatusOr<Target> Of(const OperatorOptions& options) {
    Target target;
    if (options.key_file.empty()) {
      ASSIGN_OR_RETURN(target.key, TakeKeyFromEnvironment());
    } else {
      ASSIGN_OR_RETURN(const std::vector<std::string> keys, ReadKeyFile(options.key_file));
      target.key = keys.front();
    }
    ASSIGN_OR_RETURN(const std::string authorities, LoadAuthorities(options.authorities));
    ASSIGN_OR_RETURN(target.remote, RemoteService::Create(options.url, authorities));
    return target;
  }

  // `kind` is what the address must lead to.
  template <typename Stub, typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                             const Request& request, std::string_view kind,
                             absl::Duration patience = absl::ZeroDuration()) const {
    ASSIGN_OR_RETURN(const RemoteService::Connection connection, remote->Connect(patience));
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(30)));
    AddKey(context, key);
    Reply reply;
    Stub stub(connection.channel);
    const absl::Status status = FromGrpc((stub.*method)(&context, request, &reply));
    if (absl::IsUnimplemented(status)) return BadInput(remote->addresses(), " is not ", kind);
    if (absl::IsUnauthenticated(status)) {
      return BadInput(remote->addresses(), key.empty() ? " needs a key" : " does not accept the key",
                      "; give one in --key-file or $", kKeyVariable);
    }
    if (absl::IsPermissionDenied(status)) return BadInput(status.message());
    RETURN_IF_ERROR(WithContext(status, remote->addresses()));
    return reply;
  }

  std::string key;
  std::unique_ptr<RemoteService> remote;
};

int64_t SandboxesOf(const proto::NodeReport& report) {
  int64_t total = 0;
  for (const auto& [project, count] : report.sandboxes()) total += count;
  return total;
}

void PrintNodes(const proto::ListNodesReply& reply) {
  using Row = std::array<std::string, 6>;
  std::vector<Row> rows = {{"NAME", "STATE", "SANDBOXES", "CAPACITY", "ADDRESS", "BACKENDS OR PROBLEM"}};
  for (const proto::ListNodesReply::Node& node : reply.nodes()) {
    rows.push_back({node.name().empty() ? "?" : node.name(), node.state(), absl::StrCat(node.sandboxes()),
                    absl::StrCat(node.capacity()), node.address(),
                    node.problem().empty() ? absl::StrJoin(node.backends(), ",") : node.problem()});
  }
  std::array<size_t, 5> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) row[i].resize(widths[i], ' ');
    std::cout << EscapeForTerminal(absl::StrJoin(row, "  ")) << '\n';
  }
}

}  // namespace

absl::Status DrainCommand(const OperatorOptions& options) {
  constexpr std::string_view kNode = "a node; `baton sandbox nodes` lists a gateway's, with their addresses";
  ASSIGN_OR_RETURN(const Target node, Target::Of(options));
  if (node.remote->replicas() > 1) return BadInput("drain takes the address of one node");
  proto::DrainRequest request;
  request.set_undo(options.undo);
  ASSIGN_OR_RETURN(proto::NodeReport report, node.Call(&proto::NodeControl::Stub::Drain, request, kNode));
  const std::string name = EscapeForTerminal(report.name());
  if (options.wait) std::cerr << "baton: waiting for the " << SandboxesOf(report) << " sandboxes of " << name << '\n';
  while (options.wait && SandboxesOf(report) > 0) {
    absl::SleepFor(absl::Milliseconds(250));
    const absl::StatusOr<proto::NodeReport> next =
        node.Call(&proto::NodeControl::Stub::Report, proto::NodeReportRequest(), kNode, absl::Minutes(1));
    RETURN_IF_ERROR(next.status());
    report = *next;
    if (!report.draining()) return absl::AbortedError(absl::StrCat("the node ", name, " is no longer draining"));
  }
  if (options.json) {
    const Json json = {{"name", report.name()}, {"draining", report.draining()}, {"sandboxes", SandboxesOf(report)}};
    std::cout << DumpJson(json) << '\n';
  } else {
    std::cout << name << (report.draining() ? " takes no new sandboxes" : " takes new sandboxes") << ", and has "
              << SandboxesOf(report) << '\n';
  }
  return absl::OkStatus();
}

absl::Status NodesCommand(const OperatorOptions& options) {
  ASSIGN_OR_RETURN(const Target gateway, Target::Of(options));
  ASSIGN_OR_RETURN(const proto::ListNodesReply reply,
                   gateway.Call(&proto::Gateway::Stub::ListNodes, proto::ListNodesRequest(), "a gateway"));
  if (!options.json) {
    PrintNodes(reply);
    return absl::OkStatus();
  }
  Json nodes = Json::array();
  for (const proto::ListNodesReply::Node& node : reply.nodes()) {
    nodes.push_back({{"name", node.name()},
                     {"address", node.address()},
                     {"state", node.state()},
                     {"backends", std::vector<std::string>(node.backends().begin(), node.backends().end())},
                     {"sandboxes", node.sandboxes()},
                     {"capacity", node.capacity()},
                     {"problem", node.problem()}});
  }
  std::cout << DumpJson({{"nodes", nodes}}) << '\n';
  return absl::OkStatus();
}

}  // namespace baton::sandbox
