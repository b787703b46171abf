#include "tools/service/flags.h"

#include <unistd.h>

#include <cstdint>
#include <iostream>
#include <utility>

#include "base/status.h"

namespace baton::sandbox {

CLI::Option* AddSeconds(CLI::App& command, const std::string& name, absl::Duration& duration, const std::string& help) {
  return command.add_option_function<uint32_t>(
      name, [&](uint32_t seconds) { duration = absl::Seconds(seconds); },
      absl::StrCat(help, "; default ", absl::ToInt64Seconds(duration)));
}

void AddAuthorities(CLI::App& command, std::filesystem::path& file, const std::string& whose) {
  AddSecurityFile(command, "--tls-ca", file, "Authorities that sign " + whose + ", in PEM; default: the system's");
}

absl::StatusOr<std::string> LoadAuthorities(const std::filesystem::path& file) {
  if (file.empty()) return "";
  return LoadTlsAuthorities(file);
}

void FrontFlags::AddTo(CLI::App& command) {
  const CLI::Range port(0, UINT16_MAX);
  command.add_option("--host", options_.host, "Default 127.0.0.1; any other than loopback needs a key and TLS");
  command.add_option("--port", options_.port, absl::StrCat("For HTTP; default ", options_.port, ", and 0 for any"))
      ->check(port);
  command.add_option("--grpc-port", options_.grpc_port, "Default: any, which /health names")->check(port);
  AddSecurityFile(command, "--tls-cert", certificate_, "The certificate chain of both ports, in PEM");
  AddSecurityFile(command, "--tls-key", private_key_, "Its private key, in PEM");
  command
      .add_option_function<std::string>(
          "--api-key", [this](const std::string& key) { options_.keys.push_back(key); },
          "May be repeated; default $BATON_API_KEY")
      ->trigger_on_parse()  // Bound to a list, it would split a key such as "[a,b]".
      ->option_text("KEY");
  AddSecurityFile(command, "--api-key-file", key_files_, "One key a line; may be repeated");
  AddSecurityFile(command, "--projects", projects_, "Projects with their keys and quotas, in TOML");
  command.add_flag("--json", json_, "Print the addresses as JSON, once it listens");
}

absl::StatusOr<FrontOptions> FrontFlags::Load(std::vector<std::string> gateway_keys) const {
  FrontOptions options = options_;
  options.gateway_keys = std::move(gateway_keys);
  for (const std::string& key : options.keys) RETURN_IF_ERROR(CheckKey(key, "--api-key"));
  for (const std::filesystem::path& file : key_files_) {
    ASSIGN_OR_RETURN(const std::vector<std::string> keys, ReadKeyFile(file));
    options.keys.insert(options.keys.end(), keys.begin(), keys.end());
  }
  if (!projects_.empty()) {
    ASSIGN_OR_RETURN(options.projects, ReadProjects(projects_));
  }
  ASSIGN_OR_RETURN(const std::string inherited_key, TakeKeyFromEnvironment());
  if (!options.has_keys() && !inherited_key.empty()) options.keys.push_back(inherited_key);
  ASSIGN_OR_RETURN(options.tls, LoadOptionalTlsIdentity(certificate_, private_key_, "--tls-cert and --tls-key"));
  return options;
}

void FrontFlags::Announce(const FrontOptions& options, const FrontAddresses& addresses, const Json& more) const {
  std::cerr << "baton: serving sandboxes at " + addresses.url + ", and over gRPC at " + addresses.grpc + "\n";
  if (!options.has_keys()) std::cerr << "baton: there is no key, so any user of this machine may call\n";
  if (!json_) return;
  Json json = {{"url", addresses.url},
               {"port", addresses.port},
               {"grpc", addresses.grpc},
               {"grpc_port", addresses.grpc_port},
               {"pid", ::getpid()}};
  json.update(more);
  std::cout << DumpJson(json) << '\n' << std::flush;
}

}  // namespace baton::sandbox
