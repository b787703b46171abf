#include "rollout/tasks/harbor/compose.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace baton::harbor {
namespace {

// A key, or an item of a list.
struct ComposeLine {
  int number = 0;
  std::vector<std::string> keys;  // From the root. An item has those of its list.
  std::string value;
};

std::string_view Scalar(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.starts_with('"') || text.starts_with('\'')) return text.substr(1, text.rfind(text[0]) - 1);
  return text.starts_with('#') ? "" : absl::StripAsciiWhitespace(text.substr(0, text.find(" #")));
}

std::vector<ComposeLine> Outline(std::string_view text) {
  constexpr size_t kDeepestKey = 4;
  std::vector<ComposeLine> lines;
  std::vector<size_t> indents;
  ComposeLine line;
  for (const std::string_view whole : absl::StrSplit(text, '\n')) {
    ++line.number;
    std::string_view rest = absl::StripAsciiWhitespace(whole);
    if (rest.empty() || rest.starts_with('#') || rest == "---") continue;
    const bool is_item = absl::ConsumePrefix(&rest, "- ");
    // A list may stand at the indent of its key.
    const size_t indent = whole.find_first_not_of(' ') + (is_item ? 1 : 0);
    while (!indents.empty() && indents.back() >= indent) indents.pop_back();
    line.keys.resize(indents.size());
    if (!is_item && indents.size() < kDeepestKey) {
      const size_t colon = std::min(rest.find(": "), rest.size() - (rest.ends_with(':') ? 1 : 0));
      indents.push_back(indent);
      line.keys.emplace_back(Scalar(rest.substr(0, colon)));
      rest.remove_prefix(std::min(rest.size(), colon + 1));
    }
    line.value = Scalar(rest);
    lines.push_back(line);
  }
  return lines;
}

bool OnlyKeepsAlive(std::string_view command) {
  const std::vector<std::string_view> words = absl::StrSplit(command, absl::ByAnyChar(" [],\"'"), absl::SkipEmpty());
  constexpr std::array<std::string_view, 10> kIdle = {"sh",    "/bin/sh",  "bash", "/bin/bash", "-c",
                                                      "sleep", "infinity", "tail", "-f",        "/dev/null"};
  return std::ranges::all_of(words, [&](std::string_view word) { return std::ranges::count(kIdle, word) > 0; });
}

// False if the line asks for something that a sandbox does not have.
bool TakeLine(const ComposeLine& line, MainService& service) {
  const std::string& key = line.keys[2];
  const std::string inner = line.keys.size() > 3 ? line.keys[3] : "";
  const std::string& value = line.value;
  // Harbor's own settings reach the file as variables, and task.toml has them too.
  const bool is_harbors = value.starts_with("${");
  if (value.empty() && inner.empty()) return true;
  if (key == "build") {
    if (inner == "dockerfile") return value == "Dockerfile" || value == "./Dockerfile";
    return (inner.empty() || inner == "context") && (value == "." || value == "./" || value == "${CONTEXT_DIR}");
  }
  if (key == "environment") {
    if (inner.empty() ? !absl::ascii_isalpha(value[0]) && value[0] != '_' : value == "|" || value == ">") return false;
    std::pair<std::string, std::string> variable(inner, value);
    if (inner.empty()) variable = absl::StrSplit(value, absl::MaxSplits('=', 1));
    if (inner.empty() && !absl::StrContains(value, '=')) variable.second = absl::StrCat("${", value, ":-}");
    service.environment[variable.first] = variable.second == "${TEST_DIR}" ? "/tests" : variable.second;
    return true;
  }
  if (key == "image" && !is_harbors) service.image = value;
  if (key == "working_dir") service.workdir = value;
  if (key == "network_mode") {
    service.is_offline = value == "none";
    return service.is_offline || is_harbors || value == "bridge";
  }
  if (key == "command") return OnlyKeepsAlive(value);
  if (key == "volumes") return value.starts_with("${HOST_");
  if (key == "deploy") return !absl::StrContains(value, "devices") && !absl::StrContains(value, "gpu");
  constexpr std::array<std::string_view, 10> kHarmless = {"image",  "working_dir", "container_name", "pull_policy",
                                                          "tty",    "stdin_open",  "init",           "restart",
                                                          "labels", "expose"};
  return std::ranges::count(kHarmless, key) > 0;
}

}  // namespace

absl::StatusOr<MainService> ParseCompose(std::string_view text, std::string_view file) {
  const std::vector<ComposeLine> lines = Outline(text);
  const auto refuse = [&](const ComposeLine& line, std::string_view cause) {
    return BadInput(file, ":", line.number, ": ", absl::StrJoin(line.keys, ".").substr(0, 200), " ", cause);
  };
  // First, since it explains all the other keys.
  for (const ComposeLine& line : lines) {
    if (line.keys.size() == 2 && line.keys[0] == "services" && line.keys[1] != "main")
      return refuse(line, "is a second service, which is not supported: a task has one sandbox");
  }
  MainService service;
  for (const ComposeLine& line : lines) {
    const std::string top = line.keys.empty() ? "" : line.keys[0];
    if (top == "version" || top == "name") continue;
    if (top == "services" && line.keys.size() < 3 && !line.value.empty() && line.value != "{}")
      return refuse(line, "must be written in YAML's block style, one key a line");
    if (top != "services" || (line.keys.size() >= 3 && !TakeLine(line, service)))
      return refuse(line, "is not supported");
  }
  return service;
}

}  // namespace baton::harbor
