// baton-service: `baton sandbox serve`, `gateway`, `drain` and `nodes`, and the proxy through which a job uses them.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "base/status.h"
#include "sandbox/gateway/gateway.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/proxy.h"
#include "sandbox/service/service.h"
#include "tools/sandbox/installation.h"
#include "tools/service/flags.h"
#include "tools/service/operator_commands.h"

namespace baton::sandbox {
namespace {

struct ServeArguments {
  ServiceOptions service{.platform = InstalledPlatform()};
  FrontFlags front;
  std::filesystem::path gateway_key_file;
};

struct GatewayArguments {
  gateway::GatewayOptions gateway;
  FrontFlags front;
  std::vector<std::string> nodes;
  std::filesystem::path node_key_file;
  std::filesystem::path authorities;
};

struct ProxyArguments {
  ProxyOptions proxy;
  std::filesystem::path authorities;
};

void AddQuota(CLI::App& serve, Quota& quota) {
  serve.add_option("--max-sandboxes", quota.limits.max_sandboxes, "Default: as many as fit in memory")
      ->check(CLI::Range(1, 1'000'000));
  for (const auto& [name, bytes] :
       {std::pair{"--max-memory", &quota.limits.max_memory_bytes}, {"--max-disk", &quota.limits.max_disk_bytes}}) {
    serve.add_option(name, *bytes, "The most that one sandbox may have")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
        ->check(CLI::Range(int64_t{16} << 20, int64_t{1} << 50))
        ->option_text("SIZE");
  }
  const CLI::IsMember is_backend(Quota().backends);
  serve.add_option("--backend", quota.backend, "For sandboxes that name none; default container")->check(is_backend);
  serve.add_option("--backends", quota.backends, "Those that a sandbox may name, with commas between; default all")
      ->delimiter(',')
      ->check(is_backend);
  serve.add_option("--disks", quota.disks, "A folder of disks that the backend vm may boot, by their names")
      ->check(CLI::ExistingDirectory);
}

CLI::App* AddServe(CLI::App& sandbox, ServeArguments& arguments) {
  CLI::App* serve = sandbox.add_subcommand("serve", "Serve sandboxes over gRPC and the E2B API");
  ServiceOptions& options = arguments.service;
  arguments.front.AddTo(*serve);
  AddSecurityFile(*serve, "--gateway-key-file", arguments.gateway_key_file, "The keys of gateways, one a line");
  serve->add_option("--name", options.name, "Its name to gateways; default: the host's, and a suffix kept in --state");
  CLI::Option* announce =
      serve->add_option("--announce", options.announce, "A gateway's --nodes-folder, in which to say where it is")
          ->option_text("FOLDER");
  serve->add_option("--advertise", options.advertise, "The host to name there; default --host, or this machine's name")
      ->option_text("HOST")
      ->needs(announce);
  serve->add_option("--deny", options.deny, "Where no sandbox may connect to; may be repeated")
      ->option_text("HOST[:PORT]");
  serve->add_option("--state", options.state, "Private local folder; default /tmp/baton-service-UID-PORT");
  AddQuota(*serve, options.quota);
  serve
      ->add_option("--max-owners", options.owners.max_owners,
                   absl::StrCat("For each project; default ", options.owners.max_owners))
      ->check(CLI::Range(1, 1'000'000));
  AddSeconds(*serve, "--owner-idle-seconds", options.owners.idle_limit,
             "Forget an owner after this long with no sandbox and no call");
  return serve;
}

CLI::App* AddGateway(CLI::App& sandbox, GatewayArguments& arguments) {
  CLI::App* gateway = sandbox.add_subcommand("gateway", "Serve the sandboxes of many nodes as one service");
  arguments.front.AddTo(*gateway);
  gateway
      ->add_option_function<std::string>(
          "--node", [&](const std::string& address) { arguments.nodes.push_back(address); },
          "A node, or a DNS name of many; may be repeated")
      ->trigger_on_parse()
      ->option_text("ADDRESS");
  gateway->add_option("--nodes-folder", arguments.gateway.nodes.folder, "Where nodes --announce themselves")
      ->option_text("FOLDER");
  AddSecurityFile(*gateway, "--node-key-file", arguments.node_key_file,
                  "Its first key is in the nodes' --gateway-key-file");
  AddAuthorities(*gateway, arguments.authorities, "the nodes' certificates");
  AddSeconds(*gateway, "--node-seconds", arguments.gateway.nodes.patience, "A node is lost after this long a silence")
      ->check(CLI::Range(1, 86'400));
  return gateway;
}

void AddOperatorFlags(CLI::App& command, OperatorOptions& options) {
  AddSecurityFile(command, "--key-file", options.key_file, "Default: the key in $BATON_API_KEY");
  AddAuthorities(command, options.authorities, "its certificate");
  command.add_flag("--json", options.json, "Print JSON");
}

CLI::App* AddDrain(CLI::App& sandbox, OperatorOptions& options) {
  CLI::App* drain = sandbox.add_subcommand("drain", "Have a node take no new sandboxes; it needs a gateway's key");
  drain->add_option("url", options.url, "The node's")->required();
  CLI::Option* undo = drain->add_flag("--undo", options.undo, "Have it take them again");
  drain->add_flag("--wait", options.wait, "Return once it has none")->excludes(undo);
  AddOperatorFlags(*drain, options);
  return drain;
}

CLI::App* AddNodes(CLI::App& sandbox, OperatorOptions& options) {
  CLI::App* nodes = sandbox.add_subcommand("nodes", "List a gateway's nodes");
  nodes->add_option("url", options.url, "The gateway's; default $BATON_URL or " + options.url)->envname("BATON_URL");
  AddOperatorFlags(*nodes, options);
  return nodes;
}

void AddProxy(CLI::App& app, ProxyArguments& arguments) {
  ProxyOptions& options = arguments.proxy;
  CLI::App* proxy = app.add_subcommand("proxy", "Serve a run's sandboxes from a service; the launcher starts this");
  proxy->add_option("--socket", options.socket, "Unix socket to listen on")->required();
  proxy->add_option("--state", options.state, "Private folder, which one proxy uses at a time")->required();
  proxy->add_option("--blobs", options.blobs, "Blob store for large files")->required();
  proxy->add_option("--service", options.service, "A URL, or those of gateways with commas; the key is $BATON_API_KEY")
      ->required();
  AddAuthorities(*proxy, arguments.authorities, "the service's certificate");
  AddSeconds(*proxy, "--idle-seconds", options.idle_limit, "Exit after this long with no sandbox and no call");
  AddSeconds(*proxy, "--wait-seconds", options.patience, "How long the start, and each call, waits for the service");
}

absl::Status ServeCommand(ServeArguments& arguments) {
  ServiceOptions& options = arguments.service;
  std::vector<std::string> gateway_keys;
  if (!arguments.gateway_key_file.empty()) {
    ASSIGN_OR_RETURN(gateway_keys, ReadKeyFile(arguments.gateway_key_file));
  }
  ASSIGN_OR_RETURN(options.front, arguments.front.Load(std::move(gateway_keys)));
  if (options.state.empty()) options.state = absl::StrCat("/tmp/baton-service-", ::geteuid(), "-", options.front.port);
  return RunService(options, [&](const StartedService& started) {
    for (const std::string& problem : started.unenforced) std::cerr << "baton: " << problem << '\n';
    arguments.front.Announce(options.front, started.addresses,
                             {{"name", started.name},
                              {"state", std::filesystem::absolute(options.state).string()},
                              {"unenforced", started.unenforced}});
  });
}

absl::Status GatewayCommand(GatewayArguments& arguments) {
  gateway::GatewayOptions& options = arguments.gateway;
  if (arguments.nodes.empty() && options.nodes.folder.empty()) return BadInput("give --node or --nodes-folder");
  ASSIGN_OR_RETURN(options.front, arguments.front.Load());
  ASSIGN_OR_RETURN(options.nodes.authorities, LoadAuthorities(arguments.authorities));
  for (const std::string& address : arguments.nodes) {
    ASSIGN_OR_RETURN(options.nodes.addresses.emplace_back(),
                     WithContext(RemoteAddress::Parse(address, !arguments.authorities.empty()), "--node"));
  }
  if (!arguments.node_key_file.empty()) {
    ASSIGN_OR_RETURN(const std::vector<std::string> keys, ReadKeyFile(arguments.node_key_file));
    options.nodes.key = keys.front();
  }
  return gateway::RunGateway(options, [&](const FrontAddresses& addresses) {
    arguments.front.Announce(options.front, addresses, Json::object());
  });
}

absl::Status ProxyCommand(ProxyArguments& arguments) {
  ASSIGN_OR_RETURN(arguments.proxy.key, TakeKeyFromEnvironment());
  ASSIGN_OR_RETURN(arguments.proxy.authorities, LoadAuthorities(arguments.authorities));
  return RunProxy(arguments.proxy);
}

int Main(int argc, char** argv) {
  CLI::App app("The sandbox service of Baton", "baton");
  app.require_subcommand(1);
  ServeArguments serve;
  GatewayArguments gateway;
  OperatorOptions drain;
  OperatorOptions nodes{.url = "http://127.0.0.1:8642"};
  ProxyArguments proxy;
  CLI::App& sandbox = *app.add_subcommand("sandbox", "Use sandboxes directly")->require_subcommand(1);
  const CLI::App* serve_command = AddServe(sandbox, serve);
  const CLI::App* gateway_command = AddGateway(sandbox, gateway);
  const CLI::App* drain_command = AddDrain(sandbox, drain);
  const CLI::App* nodes_command = AddNodes(sandbox, nodes);
  AddProxy(app, proxy);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  if (serve_command->parsed()) return ReportAndExitCode(ServeCommand(serve));
  if (gateway_command->parsed()) return ReportAndExitCode(GatewayCommand(gateway));
  if (drain_command->parsed()) return ReportAndExitCode(DrainCommand(drain));
  return ReportAndExitCode(nodes_command->parsed() ? NodesCommand(nodes) : ProxyCommand(proxy));
}

}  // namespace
}  // namespace baton::sandbox

int main(int argc, char** argv) { return baton::sandbox::Main(argc, argv); }
