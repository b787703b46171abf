// The flags that several of baton-service's commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json.h"
#include "sandbox/service/front.h"

namespace baton::sandbox {

// Whole seconds. What `duration` holds is the default.
CLI::Option* AddSeconds(CLI::App& command, const std::string& name, absl::Duration& duration, const std::string& help);

// For a file of keys, certificates or projects. An empty name, as an unset variable gives, is refused: taking it for
// no file would drop the protection that was asked for.
template <typename Paths>
void AddSecurityFile(CLI::App& command, const std::string& name, Paths& paths, const std::string& help) {
  command.add_option(name, paths, help)->option_text("FILE")->check([](const std::string& path) {
    return std::string(path.empty() ? "the file's name is empty" : "");
  });
}

void AddAuthorities(CLI::App& command, std::filesystem::path& file, const std::string& whose);
// Empty if `file` is.
absl::StatusOr<std::string> LoadAuthorities(const std::filesystem::path& file);

// Of `serve` and `gateway`.
class FrontFlags {
 public:
  void AddTo(CLI::App& command);

  // Reads the files that they name. $BATON_API_KEY counts only if there is no other key.
  absl::StatusOr<FrontOptions> Load(std::vector<std::string> gateway_keys = {}) const;

  // Tells the user, and with --json prints the addresses together with `more`.
  void Announce(const FrontOptions& options, const FrontAddresses& addresses, const Json& more) const;

 private:
  FrontOptions options_;
  std::vector<std::filesystem::path> key_files_;
  std::filesystem::path projects_;
  std::filesystem::path certificate_;
  std::filesystem::path private_key_;
  bool json_ = false;
};

}  // namespace baton::sandbox
