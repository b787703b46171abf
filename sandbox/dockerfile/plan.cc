#include "sandbox/dockerfile/plan.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::dockerfile {
namespace {

constexpr size_t kMaxInstructions = 10'000;

// With the flags that each takes.
const std::map<std::string, std::vector<std::string>>& Keywords() {
  static const std::map<std::string, std::vector<std::string>> keywords = {
      {"ADD", {"chmod", "chown", "link"}},
      {"ARG", {}},
      {"CMD", {}},
      {"COPY", {"chmod", "chown", "from", "link"}},
      {"ENTRYPOINT", {}},
      {"ENV", {}},
      {"EXPOSE", {}},
      {"FROM", {"platform"}},
      {"HEALTHCHECK", {"interval", "retries", "start-interval", "start-period", "timeout"}},
      {"LABEL", {}},
      {"MAINTAINER", {}},
      {"ONBUILD", {}},
      {"RUN", {"mount", "network"}},
      {"SHELL", {}},
      {"STOPSIGNAL", {}},
      {"USER", {}},
      {"VOLUME", {}},
      {"WORKDIR", {}}};
  return keywords;
}

absl::Status CheckKeyword(const Instruction& instruction) {
  if (Keywords().contains(instruction.keyword)) return absl::OkStatus();
  std::vector<std::string> known;
  for (const auto& [keyword, flags] : Keywords()) known.push_back(keyword);
  const std::string shown = instruction.keyword.substr(0, 50);
  return BadInput("there is no instruction ", shown, "; the nearest is ", NearestWord(shown, known));
}

absl::Status CheckFlag(const std::string& keyword, const std::string& name, const std::string& value) {
  if (std::ranges::count(Keywords().at(keyword), name) == 0) return BadInput(keyword, " --", name, " is not supported");
  if (name != "link" && value.empty()) return BadInput("--", name, " needs a value, after \"=\"");
  if (name == "network" && value != "none" && value != "default")
    return BadInput("RUN --network=", value, " is not supported; `default` and `none` are");
  if (name == "from" && absl::StrContains(value, '$'))
    return BadInput("--from takes no variables; name the image in a FROM of its own");
  if (name != "mount") return absl::OkStatus();
  Variables fields = MountFields(value);
  if ((fields["type"] != "cache" && fields["type"] != "tmpfs") || fields.contains("from")) {
    return BadInput("RUN --mount=type=", fields["type"], fields.contains("from") ? ",from" : "",
                    " is not supported; COPY can bring files in");
  }
  return fields["target"].empty() ? BadInput("--mount needs a target") : absl::OkStatus();
}

absl::Status CheckSupported(const Instruction& instruction) {
  const std::string& keyword = instruction.keyword;
  if (keyword == "ONBUILD") return BadInput("ONBUILD is not supported");
  for (const auto& [name, value] : instruction.flags) RETURN_IF_ERROR(CheckFlag(keyword, name, value));
  const size_t words =
      instruction.list ? instruction.list->size() : SplitWords(instruction.arguments, instruction.escape).size();
  if ((keyword == "COPY" || keyword == "ADD") && words < 2)
    return BadInput(keyword, " needs a source and a destination");
  if (keyword == "SHELL" && !instruction.list) return BadInput(R"(SHELL takes a JSON array, such as ["bash", "-c"])");
  if (words == 0 && keyword != "CMD" && keyword != "ENTRYPOINT") return BadInput(keyword, " needs an argument");
  return absl::OkStatus();
}

absl::Status AddStage(const Instruction& from, Plan& plan) {
  const std::vector<std::string> words = SplitWords(from.arguments, from.escape);
  if (words.size() != 1 && !(words.size() == 3 && absl::EqualsIgnoreCase(words[1], "AS")))
    return BadInput("the form is FROM IMAGE, or FROM IMAGE AS NAME");
  Stage stage{.name = words.size() == 3 ? absl::AsciiStrToLower(words[2]) : "", .instructions = {from}};
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.", c); };
  if (!stage.name.empty() && !(absl::ascii_isalpha(stage.name[0]) && std::ranges::all_of(stage.name, is_allowed)))
    return BadInput("a stage's name starts with a letter, and has letters, digits and -_.");
  if (FindStage(plan, plan.stages.size(), stage.name, /*by_number=*/false))
    return BadInput("there is a stage \"", stage.name, "\" already");
  ASSIGN_OR_RETURN(stage.base, ExpandWord(words[0], plan.arguments, from.escape));
  ASSIGN_OR_RETURN(stage.platform, ExpandWord(from.Flag("platform").value_or(""), plan.arguments, from.escape));
  plan.stages.push_back(std::move(stage));
  return absl::OkStatus();
}

absl::Status AddInstruction(const Instruction& instruction, const Variables& given, Plan& plan) {
  RETURN_IF_ERROR(CheckKeyword(instruction));
  if (instruction.keyword == "FROM") return AddStage(instruction, plan);
  if (!plan.stages.empty()) {
    plan.stages.back().instructions.push_back(instruction);
    return absl::OkStatus();
  }
  if (instruction.keyword != "ARG") return BadInput("only ARG may come before the first FROM");
  return DeclareArguments(instruction, given, {}, plan.arguments, plan.arguments);
}

absl::Status NeedSourceOf(const Instruction& instruction, size_t user, Plan& plan) {
  const bool is_from = instruction.keyword == "FROM";
  const std::optional<std::string> source = is_from ? plan.stages[user].base : instruction.Flag("from");
  if (!source) return absl::OkStatus();
  if (source->empty()) return BadInput("the image's name is empty; is an ARG missing before the first FROM?");
  if (const std::optional<size_t> stage = FindStage(plan, user, *source, /*by_number=*/!is_from)) {
    plan.stages[*stage].is_needed = true;
  } else if (!is_from && (std::ranges::all_of(*source, absl::ascii_isdigit) ||
                          FindStage(plan, plan.stages.size(), *source, /*by_number=*/false))) {
    return BadInput("--from=", *source, " is not an earlier stage");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const std::vector<Instruction>& instructions, const Variables& given,
                              const std::string& target) {
  if (instructions.size() > kMaxInstructions) return BadInput("it has more than ", kMaxInstructions, " instructions");
  Plan plan;
  for (const std::string side : {"BUILD", "TARGET"}) {
    const Variables own = {{"PLATFORM", "linux/amd64"}, {"OS", "linux"}, {"ARCH", "amd64"}, {"VARIANT", ""}};
    for (const auto& [name, value] : own) plan.arguments[side + name] = value;
  }
  for (const Instruction& each : instructions) RETURN_IF_ERROR(AtLine(each, AddInstruction(each, given, plan)));
  if (plan.stages.empty()) return BadInput("it has no FROM");
  const std::optional<size_t> last =
      target.empty() ? plan.stages.size() - 1 : FindStage(plan, plan.stages.size(), target, /*by_number=*/false);
  if (!last) return BadInput("it has no stage \"", target, "\"");
  plan.stages[*last].is_needed = true;
  for (size_t index = *last + 1; index-- > 0;) {
    if (!plan.stages[index].is_needed) continue;
    for (const Instruction& each : plan.stages[index].instructions) {
      RETURN_IF_ERROR(AtLine(each, CheckSupported(each)));
      RETURN_IF_ERROR(AtLine(each, NeedSourceOf(each, index, plan)));
    }
  }
  plan.stages.resize(*last + 1);
  return plan;
}

std::optional<size_t> FindStage(const Plan& plan, size_t user, const std::string& name, bool by_number) {
  if (size_t number = 0; by_number && absl::SimpleAtoi(name, &number) && number < user) return number;
  for (size_t index = 0; index < user && !name.empty(); ++index) {
    if (absl::EqualsIgnoreCase(plan.stages[index].name, name)) return index;
  }
  return std::nullopt;
}

Variables MountFields(const std::string& value) {
  Variables fields = {{"type", "bind"}};
  for (const std::string_view field : absl::StrSplit(value, ',')) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(field, absl::MaxSplits('=', 1));
    fields[parts.first == "dst" || parts.first == "destination" ? "target" : parts.first] = parts.second;
  }
  return fields;
}

absl::Status DeclareArguments(const Instruction& instruction, const Variables& given, const Variables& outer,
                              Variables scope, Variables& arguments) {
  for (const std::string& word : SplitWords(instruction.arguments, instruction.escape)) {
    const std::string name = word.substr(0, word.find('='));
    if (name.empty()) return BadInput("the form is ARG NAME, or ARG NAME=DEFAULT");
    if (given.contains(name)) {
      arguments[name] = given.at(name);
    } else if (name != word) {
      ASSIGN_OR_RETURN(arguments[name], ExpandWord(word.substr(name.size() + 1), scope, instruction.escape));
    } else if (outer.contains(name)) {
      arguments[name] = outer.at(name);
    }
    if (arguments.contains(name)) scope[name] = arguments[name];
  }
  return CheckSize(arguments);
}

}  // namespace baton::dockerfile
