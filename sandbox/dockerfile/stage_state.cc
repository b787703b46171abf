#include "sandbox/dockerfile/stage_state.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton::dockerfile {
namespace {

constexpr char kDefaultPath[] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

std::string OpenPath(const Variables& environment) {
  return environment.contains("PATH") ? environment.at("PATH") : "$PATH";
}

}  // namespace

StageState StageState::From(proto::Image image) {
  StageState state;
  for (const std::string& entry : image.environment()) {
    std::pair<std::string, std::string> variable = absl::StrSplit(entry, absl::MaxSplits('=', 1));
    if (variable.first == "PATH") absl::StrReplaceAll({{"$PATH", OpenPath(state.environment)}}, &variable.second);
    state.environment[variable.first] = variable.second;
  }
  image.clear_environment();
  state.image = std::move(image);
  return state;
}

proto::Image StageState::ToImage() const {
  proto::Image whole = image;
  for (const auto& [name, value] : environment) whole.add_environment(absl::StrCat(name, "=", value));
  return whole;
}

Variables StageState::Scope() const {
  Variables scope = environment;
  scope["PATH"] = absl::StrReplaceAll(OpenPath(environment), {{"$PATH", kDefaultPath}});
  scope.insert(arguments.begin(), arguments.end());
  return scope;
}

absl::StatusOr<std::string> StageState::Expand(std::string_view word, const Instruction& instruction) const {
  return ExpandWord(word, Scope(), instruction.escape);
}

std::string StageState::FromFolder(std::string_view path) const {
  return path.starts_with('/') ? std::string(path) : absl::StrCat("/", image.folder(), "/", path);
}

std::vector<std::string> StageState::Argv(const Instruction& instruction, const std::string& script) const {
  if (instruction.list) return *instruction.list;
  if (instruction.arguments.empty()) return {};
  std::vector<std::string> argv = shell;
  argv.push_back(script);
  return argv;
}

absl::Status StageState::SetEnvironment(const Instruction& instruction) {
  std::vector<std::string> words = SplitWords(instruction.arguments, instruction.escape);
  if (!absl::StrContains(words[0], '=')) {
    if (words.size() == 1) return BadInput("the form is ENV NAME=VALUE");
    const std::string_view value = std::string_view(instruction.arguments).substr(words[0].size());
    words = {absl::StrCat(words[0], "=", absl::StripAsciiWhitespace(value))};
  }
  const Variables scope = Scope();
  // A toolkit that is built from scratch thus extends the path of whatever it is stacked on.
  Variables scope_of_path = scope;
  scope_of_path["PATH"] = OpenPath(environment);
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    ASSIGN_OR_RETURN(const std::string name, ExpandWord(word.substr(0, equals), scope, instruction.escape));
    if (equals == word.npos || name.empty() || absl::StrContains(name, '='))
      return BadInput("\"", word.substr(0, 200), "\" is not NAME=VALUE");
    ASSIGN_OR_RETURN(environment[name],
                     ExpandWord(word.substr(equals + 1), name == "PATH" ? scope_of_path : scope, instruction.escape));
    RETURN_IF_ERROR(CheckSize(environment));
  }
  return absl::OkStatus();
}

void StageState::SetCommand(const Instruction& instruction) {
  const std::vector<std::string> argv = Argv(instruction, instruction.arguments);
  const bool is_command = instruction.keyword == "CMD";
  if (!has_own_command) image.clear_command();
  has_own_command |= is_command;
  (is_command ? image.mutable_command() : image.mutable_entry_point())->Assign(argv.begin(), argv.end());
}

}  // namespace baton::dockerfile
