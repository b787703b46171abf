// baton-service: `baton sandbox serve`, and the proxy through which a job uses such a service.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/status.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/proxy.h"
#include "sandbox/service/service.h"
#include "tools/sandbox/installation.h"

namespace baton::sandbox {
namespace {

struct ServeArguments {
  ServiceOptions service{.platform = InstalledPlatform()};
  std::vector<std::filesystem::path> key_files;
  bool json = false;
};

void AddSeconds(CLI::App& command, const std::string& name, absl::Duration& duration, const std::string& help) {
  command.add_option_function<uint32_t>(
      name, [&](uint32_t seconds) { duration = absl::Seconds(seconds); },
      absl::StrCat(help, "; default ", absl::ToInt64Seconds(duration)));
}

CLI::App* AddServe(CLI::App& app, ServeArguments& arguments) {
  CLI::App* serve = app.add_subcommand("sandbox", "Use sandboxes directly")
                        ->require_subcommand(1)
                        ->add_subcommand("serve", "Serve sandboxes over gRPC and the E2B API");
  ServiceOptions& options = arguments.service;
  const CLI::Range port(0, UINT16_MAX);
  const CLI::Range count(1, 1'000'000);
  serve->add_option("--host", options.host, "Default 127.0.0.1; any other than loopback needs a key");
  serve->add_option("--port", options.port, absl::StrCat("For HTTP; default ", options.port, ", and 0 for any"))
      ->check(port);
  serve->add_option("--grpc-port", options.grpc_port, "Default: any, which /health names")->check(port);
  serve
      ->add_option_function<std::string>(
          "--api-key", [&](const std::string& key) { options.keys.push_back(key); },
          "May be repeated; default $BATON_API_KEY")
      ->trigger_on_parse()  // Bound to a list, it would split a key such as "[a,b]".
      ->option_text("KEY");
  serve->add_option("--api-key-file", arguments.key_files, "One key a line; may be repeated")->option_text("FILE");
  serve->add_option("--deny", options.deny, "Where no sandbox may connect to; may be repeated")
      ->option_text("HOST[:PORT]");
  serve->add_option("--state", options.state, "Private local folder; default /tmp/baton-service-UID-PORT");
  serve->add_option("--max-sandboxes", options.quota.max_sandboxes, "Default: as many as fit in memory")->check(count);
  for (const auto& [name, bytes] :
       {std::pair{"--max-memory", &options.quota.max_memory_bytes}, {"--max-disk", &options.quota.max_disk_bytes}}) {
    serve->add_option(name, *bytes, "The most that one sandbox may have")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
        ->check(CLI::Range(int64_t{16} << 20, int64_t{1} << 50))
        ->option_text("SIZE");
  }
  serve->add_option("--backend", options.quota.backend, "For sandboxes that name none; default container")
      ->check(CLI::IsMember({"container", "fncall", "microvm", "vm"}));
  serve->add_option("--disks", options.quota.disks, "A folder of disks that the backend vm may boot, by their names")
      ->check(CLI::ExistingDirectory);
  serve->add_option("--max-owners", options.owners.max_owners, absl::StrCat("Default ", options.owners.max_owners))
      ->check(count);
  AddSeconds(*serve, "--owner-idle-seconds", options.owners.idle_limit,
             "Forget an owner after this long with no sandbox and no call");
  serve->add_flag("--json", arguments.json, "Print the addresses as JSON, once it listens");
  return serve;
}

void AddProxy(CLI::App& app, ProxyOptions& options) {
  CLI::App* proxy = app.add_subcommand("proxy", "Serve a run's sandboxes from a service; the launcher starts this");
  proxy->add_option("--socket", options.socket, "Unix socket to listen on")->required();
  proxy->add_option("--state", options.state, "Private folder, which one proxy uses at a time")->required();
  proxy->add_option("--blobs", options.blobs, "Blob store for large files")->required();
  proxy->add_option("--service", options.service, "http://HOST:PORT or HOST:PORT; the key is $BATON_API_KEY")
      ->required();
  AddSeconds(*proxy, "--idle-seconds", options.idle_limit, "Exit after this long with no sandbox and no call");
  AddSeconds(*proxy, "--wait-seconds", options.patience, "How long the start, and each call, waits for the service");
}

void Announce(const ServeArguments& arguments, const ServiceAddresses& addresses) {
  std::cerr << "baton: serving sandboxes at " << addresses.url << ", and over gRPC at " << addresses.grpc << '\n';
  if (arguments.service.keys.empty()) std::cerr << "baton: there is no key, so any user of this machine may call\n";
  for (const std::string& problem : addresses.unenforced) std::cerr << "baton: " << problem << '\n';
  if (!arguments.json) return;
  const Json json = {{"url", addresses.url},
                     {"port", addresses.port},
                     {"grpc", addresses.grpc},
                     {"grpc_port", addresses.grpc_port},
                     {"state", std::filesystem::absolute(arguments.service.state).string()},
                     {"pid", ::getpid()},
                     {"unenforced", addresses.unenforced}};
  std::cout << DumpJson(json) << '\n' << std::flush;
}

absl::Status ServeCommand(ServeArguments& arguments) {
  ServiceOptions& options = arguments.service;
  for (const std::string& key : options.keys) RETURN_IF_ERROR(CheckKey(key, "--api-key"));
  for (const std::filesystem::path& file : arguments.key_files) {
    ASSIGN_OR_RETURN(const std::vector<std::string> keys, ReadKeyFile(file));
    options.keys.insert(options.keys.end(), keys.begin(), keys.end());
  }
  ASSIGN_OR_RETURN(const std::string inherited_key, TakeKeyFromEnvironment());
  if (options.keys.empty() && !inherited_key.empty()) options.keys.push_back(inherited_key);
  if (options.state.empty()) options.state = absl::StrCat("/tmp/baton-service-", ::geteuid(), "-", options.port);
  return RunService(options, [&](const ServiceAddresses& addresses) { Announce(arguments, addresses); });
}

absl::Status ProxyCommand(ProxyOptions& options) {
  ASSIGN_OR_RETURN(options.key, TakeKeyFromEnvironment());
  return RunProxy(options);
}

int Main(int argc, char** argv) {
  CLI::App app("The sandbox service of Baton", "baton");
  app.require_subcommand(1);
  ServeArguments serve;
  ProxyOptions proxy;
  const CLI::App* serve_command = AddServe(app, serve);
  AddProxy(app, proxy);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  return ReportAndExitCode(serve_command->parsed() ? ServeCommand(serve) : ProxyCommand(proxy));
}

}  // namespace
}  // namespace baton::sandbox

int main(int argc, char** argv) { return baton::sandbox::Main(argc, argv); }
