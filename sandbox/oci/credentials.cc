#include "sandbox/oci/credentials.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "sandbox/oci/docker_settings.h"
#include "sandbox/oci/json_fields.h"
#include "sandbox/oci/reference.h"

namespace baton::oci {
namespace {

std::string RegistryOfKey(std::string_view key) {
  key = absl::StripPrefix(absl::StripPrefix(key, "https://"), "http://");
  key = key.substr(0, key.find('/'));
  return absl::AsciiStrToLower(key == "index.docker.io" || key == "registry-1.docker.io" ? kDockerHub : key);
}

const Json& EntryFor(const Json& table, const std::string& server) {
  if (table.is_object() && !table.contains(server)) {
    for (const auto& [key, entry] : table.items()) {
      if (RegistryOfKey(key) == RegistryOfKey(server)) return entry;
    }
  }
  return Field(table, server);
}

absl::StatusOr<Credentials> AskHelper(const std::string& program, const std::string& server) {
  if (absl::StrContains(program, '/')) return BadInput("its name has a slash");
  ASSIGN_OR_RETURN(
      const CapturedOutput result,
      RunAndCapture({.argv = {"/bin/sh", "-c", R"(printf %s "$1" | "$0" get)", program, server}}, 1 << 20));
  if (result.exit_code != 0 && absl::StrContains(result.output, "credentials not found")) return Credentials{};
  // Its output is never quoted, since it may hold a secret.
  if (result.exit_code != 0) return BadInput("it ended with status ", result.exit_code);
  const Json reply = ParseJson(result.output).value_or(Json());
  if (!reply.is_object()) return BadInput("it did not print a JSON object");
  if (TextField(reply, "Username") == "<token>") return Credentials{.identity_token = TextField(reply, "Secret")};
  return Credentials{TextField(reply, "Username"), TextField(reply, "Secret")};
}

}  // namespace

absl::StatusOr<Credentials> FindCredentials(const std::string& registry, const Progress& progress) {
  const fs::path file = DockerFolder() / "config.json";
  if (std::error_code absent; !fs::exists(file, absent) || fs::is_empty(file, absent)) return Credentials{};
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(file));
  const absl::StatusOr<Json> config = ParseJson(text);
  if (!config.ok()) {
    // Only the place: the parser goes on to quote what it read.
    const std::string_view message = config.status().message();
    return BadInput(file.string(), ": ", message.substr(0, message.find(':', message.find(':') + 1)));
  }
  const std::string server = registry == kDockerHub ? "https://index.docker.io/v1/" : registry;
  const Json& own_helper = EntryFor(Field(*config, "credHelpers"), server);
  const std::string helper = own_helper.is_string() ? own_helper.get<std::string>() : TextField(*config, "credsStore");
  if (!helper.empty()) {
    const std::string program = "docker-credential-" + helper;
    absl::StatusOr<Credentials> found = AskHelper(program, server);
    if (found.ok() && !(found->password.empty() && found->identity_token.empty())) return found;
    if (!found.ok()) progress.say(absl::StrCat("going on without ", program, ": ", found.status().message()));
  }
  const Json& entry = EntryFor(Field(*config, "auths"), server);
  Credentials credentials{TextField(entry, "username"), TextField(entry, "password"), TextField(entry, "identitytoken"),
                          TextField(entry, "registrytoken")};
  if (const std::string encoded = TextField(entry, "auth"); !encoded.empty()) {
    std::string both;
    if (!absl::Base64Unescape(encoded, &both) || !absl::StrContains(both, ':'))
      return BadInput(file.string(), ": \"auth\" of ", server, " is not USER:PASSWORD in Base64");
    credentials.user = both.substr(0, both.find(':'));
    credentials.password = both.substr(both.find(':') + 1);
  }
  return credentials;
}

}  // namespace baton::oci
