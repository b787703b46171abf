// Turning what bash prints about itself into a script that gives a new shell the same state.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::guest {

struct ShellState {
  std::string folder;
  // Bash that sets variables, options, functions, aliases and the umask where they differ from a new shell's.
  std::string variables;

  bool operator==(const ShellState&) const = default;
};

// One line of bash that prints the last exit status and the shell's state, and starts no process.
inline constexpr std::string_view kPrintReport =
    R"(builtin printf '%d\0%s\0' "$?" "${PWD-}"; builtin unset __baton; builtin umask; builtin declare -p; )"
    R"(builtin printf '\0'; builtin declare -f; builtin alias -p; builtin printf '\0')";

struct ShellReport {
  int exit_code = 0;
  std::optional<ShellState> state;  // Absent if the report was cut short.
};

// One word of bash, in double quotes, as `declare -p` writes printable text.
std::string Quote(std::string_view text);

// `environment` is what a new shell starts with, as NAME=value. Safe on any bytes.
ShellReport ParseReport(std::string_view report, const std::vector<std::string>& environment);

// Prints nothing, and goes on past whatever can no longer be restored.
std::string RestoreScript(const ShellState& state);

}  // namespace baton::guest
