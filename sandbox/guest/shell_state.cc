#include "sandbox/guest/shell_state.h"

#include <algorithm>
#include <charconv>
#include <map>

namespace baton::guest {
namespace {

// Lists of words, each between colons.
constexpr std::string_view kSetByBash =
    ":BASH:BASHOPTS:BASHPID:COMP_WORDBREAKS:DIRSTACK:EPOCHREALTIME:EPOCHSECONDS:EUID:FUNCNAME:GROUPS:HISTCMD:HOSTNAME:"
    "HOSTTYPE:LINENO:MACHTYPE:OSTYPE:PIPESTATUS:PPID:PWD:RANDOM:SECONDS:SHELLOPTS:SHLVL:SRANDOM:UID:_:";
// errexit lasts for one command.
constexpr std::string_view kUnsavedOptions = ":braceexpand:errexit:hashall:interactive-comments:";
constexpr std::string_view kDefaultShopts =
    ":checkwinsize:cmdhist:complete_fullquote:extquote:force_fignore:globasciiranges:globskipdots:hostcomplete:"
    "interactive_comments:patsub_replacement:progcomp:promptvars:sourcepath:";
constexpr std::string_view kDefaultLines[] = {
    "declare -- IFS=$' \\t\\n'", "declare -- IFS=\" \t\n\"", "declare -x OLDPWD",
    "declare -- OPTERR=\"1\"",   "declare -i OPTIND=\"1\"",  "declare -- PS4=\"+ \"",
};

bool IsListed(std::string_view word, std::string_view list) {
  return list.find(':' + std::string(word) + ':') != std::string_view::npos;
}

// Removes the text up to and including `separator`, and returns it without the separator.
std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view piece = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(piece.size() + 1, text.size()));
  return piece;
}

// As TakeUntil a newline, but not one inside "..." or $'...'.
std::string_view TakeDeclaration(std::string_view& text) {
  char quote = 0;
  size_t end = 0;
  for (; end < text.size() && (quote != 0 || text[end] != '\n'); ++end) {
    if (text[end] == '\\') {
      ++end;
    } else if (quote == 0 && (text[end] == '"' || text[end] == '\'')) {
      quote = text[end];
    } else if (text[end] == quote) {
      quote = 0;
    }
  }
  const std::string_view declaration = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return declaration;
}

// `quoted_names` is "a:b:c" with its quotes.
std::string EnableOptions(std::string_view command, std::string_view quoted_names, std::string_view skipped) {
  TakeUntil(quoted_names, '"');
  std::string script;
  for (std::string_view names = TakeUntil(quoted_names, '"'); !names.empty();) {
    const std::string_view name = TakeUntil(names, ':');
    if (!IsListed(name, skipped)) script.append(command).append(name) += '\n';
  }
  return script;
}

std::string VariablesScript(std::string_view declarations, const std::vector<std::string>& environment) {
  std::map<std::string_view, std::string_view> inherited;
  for (std::string_view entry : environment) {
    const std::string_view name = TakeUntil(entry, '=');
    if (!IsListed(name, kSetByBash) && !name.starts_with("BASH_")) inherited[name] = entry;
  }
  std::string script;
  std::string options;  // Last, since allexport would change what the declarations mean.
  while (!declarations.empty()) {
    const std::string_view line = TakeDeclaration(declarations);
    std::string_view value = line;  // declare -FLAGS NAME=VALUE
    TakeUntil(value, ' ');
    const std::string_view flags = TakeUntil(value, ' ');
    const std::string_view name = TakeUntil(value, '=');
    if (name == "SHELLOPTS") options += EnableOptions("set -o ", value, kUnsavedOptions);
    if (name == "BASHOPTS") options += EnableOptions("shopt -s ", value, kDefaultShopts);
    if (name.starts_with("BASH_") || IsListed(name, kSetByBash) || std::ranges::count(kDefaultLines, line)) continue;
    if (const auto initial = inherited.extract(name)) {
      if (flags == "-x" && value == Quote(initial.mapped())) continue;
      script.append("unset ").append(name) += '\n';
    }
    script.append(line) += '\n';
  }
  for (const auto& [name, value] : inherited) script.append("unset ").append(name) += '\n';
  return script + options;
}

}  // namespace

std::string Quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '$' || c == '`') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

ShellReport ParseReport(std::string_view report, const std::vector<std::string>& environment) {
  constexpr int kSections = 4;
  const bool complete = std::ranges::count(report, '\0') == kSections;
  ShellReport parsed;
  const std::string_view status = TakeUntil(report, '\0');
  std::from_chars(status.begin(), status.end(), parsed.exit_code);
  if (!complete) return parsed;

  ShellState& state = parsed.state.emplace();
  state.folder = TakeUntil(report, '\0');
  std::string_view declarations = TakeUntil(report, '\0');
  if (const auto mask = TakeUntil(declarations, '\n'); mask != "0022")
    state.variables.append("umask ").append(mask) += '\n';
  state.variables += VariablesScript(declarations, environment);
  state.variables += TakeUntil(report, '\0');
  return parsed;
}

std::string RestoreScript(const ShellState& state) {
  return "exec >/dev/null 2>&1\ncd -- " + Quote(state.folder) + "\nunset OLDPWD; export OLDPWD\n" + state.variables;
}

}  // namespace baton::guest
