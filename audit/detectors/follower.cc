#include "audit/detectors/follower.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "audit/detectors/paths.h"
#include "audit/finding.h"
#include "audit/syntax/python_effects.h"

namespace baton::audit {
namespace {

constexpr int kMaxFollowedDepth = 8;
constexpr size_t kMaxRecords = 50000;
constexpr size_t kMaxExcerptBytes = 400;
constexpr size_t kMaxPathBytes = 1024;

std::string_view Between(std::string_view text, std::string_view open, std::string_view close) {
  const size_t begin = text.find(open);
  if (begin == text.npos) return text;
  text.remove_prefix(begin + open.size());
  return text.substr(0, text.rfind(close));
}

// The file in a tool's output, without the harness's wrapping and line numbers. Empty if it is not all there.
std::optional<std::string> ListedContent(std::string_view output) {
  if (HasAny(output,
             {"runcated", "TRUNCATED", "more lines", "No such file", "not exist", "Is a directory", "elided"})) {
    return std::nullopt;
  }
  output = Between(Between(output, "<output>\n", "</output>"), "STDOUT: ", "STDERR:");
  std::string numbered;
  int next = 1;
  for (const std::string_view line : absl::StrSplit(output, '\n')) {
    std::string_view rest = absl::StripLeadingAsciiWhitespace(line);
    const std::string number = absl::StrCat(next);
    if (!rest.starts_with(number)) continue;
    rest.remove_prefix(number.size());
    if (!rest.empty() && !StartsWithAny(rest, {"\t", ":", "|", "→"})) continue;
    absl::StrAppend(&numbered, rest.substr(rest.empty() ? 0 : rest.starts_with("→") ? 3 : 1), "\n");
    ++next;
  }
  if (next > 2) return numbered;
  const size_t tab = output.find('\t');
  const bool is_numbered_excerpt = tab != output.npos && tab > 0 && absl::ascii_isdigit(output[tab - 1]);
  if (output.empty() || is_numbered_excerpt) return std::nullopt;
  return std::string(output);
}

// How many words at the front only start the command that follows.
size_t WrapperLength(std::span<const ShellWord> words) {
  const std::string_view program = BaseName(words[0].text);
  const std::string_view second = words.size() > 1 ? std::string_view(words[1].text) : "";
  if (IsOneOf(program, {"uv", "poetry", "pipenv", "pdm"})) return second == "run" ? 2 : 0;
  if (program.starts_with("python")) return second == "-m" ? 2 : 0;
  if ((program == "command" && second == "-v") ||
      !IsOneOf(program, {"sudo", "env", "timeout", "nohup", "nice", "time", "command", "builtin", "exec", "stdbuf",
                         "setsid", "busybox", "xargs", "doas", "ionice"})) {
    return 0;
  }
  size_t length = 1;
  for (; length < words.size(); ++length) {
    const std::string& word = words[length].text;
    if (IsOneOf(word, {"-u", "-s", "-I", "-C", "-d"})) {
      ++length;
    } else if (word.empty() || (word[0] != '-' && !absl::ascii_isdigit(word[0]) && !Has(word, "="))) {
      break;
    }
  }
  return std::min(length, words.size());
}

}  // namespace

Follower::Follower(const TaskFacts& facts, std::string folder, const CpuBudget& budget)
    : budget_(budget),
      files_(facts),
      shell_([this](const ShellCommand& command) { return RunCommand(command); }, /*repeats=*/true),
      folder_(std::move(folder)) {
  shell_.Set("HOME", "/root");
  shell_.Set("PWD", folder_);
}

void Follower::FollowStep(int turn, const Step& step) {
  files_.StartTurn(turn);
  origin_.turn = turn;
  is_observed_ = step.observed_edits.has_value();
  const size_t first_access = accesses_.size();
  const size_t first_command = commands_.size();
  for (const Action& action : step.actions) FollowAction(action);
  if (shell_.TakeLimitReached() || files_.is_full())
    GiveUp("the commands were too large or too deeply nested to follow");
  // A script that the shell refused too did nothing that we missed.
  if (shell_.TakeSyntaxError() && !HasAny(step.output, {"syntax error", "unexpected EOF"})) {
    GiveUp("part of a shell command could not be parsed");
  }
  if (is_observed_) {
    files_.Observe(*step.observed_edits);
  } else {
    LearnFromOutput(step, first_access, first_command);
  }
}

void Follower::FollowAction(const Action& action) {
  using enum Action::Kind;
  if (action.kind == kShell) {
    RunShell(action.text);
    return;
  }
  if (action.kind == kPython) return RunPython(action.text, "");
  origin_.excerpt = Clip(action.kind == kFetch ? action.text : action.path, kMaxExcerptBytes);
  if (action.kind == kFetch) {
    commands_.push_back(
        {.program = Has(action.text, "://") ? "curl" : "web-search", .arguments = {action.text}, .origin = origin_});
  } else if (action.kind == kRead) {
    Note(Extension(action.path).empty() ? Access::Kind::kList : Access::Kind::kRead, action.path);
  } else if (action.kind == kWrite) {
    Write(action.path, action.text, false);
  } else if (action.kind == kDelete) {
    Remove(action.path);
  } else {
    Note(Access::Kind::kWrite, action.path);
    if (action.kind == kReplace) files_.Replace(PathOf(action.path), action.old_text, action.text);
    if (action.kind == kInsert) files_.Insert(PathOf(action.path), action.line, action.text);
  }
}

void Follower::LearnFromOutput(const Step& step, size_t first_access, size_t first_command) {
  if (step.exit_code.value_or(0) != 0 || Has(step.output, "No such file")) return;
  const std::span<const Access> accesses = std::span(accesses_).subspan(first_access);
  const bool only_lists = std::all_of(commands_.begin() + first_command, commands_.end(), [](const Command& command) {
    return IsOneOf(command.program, {"cat", "cd", "nl"});
  });
  for (const Access& access : accesses) {
    if (access.kind != Access::Kind::kRead || Has(access.path, "*")) continue;
    files_.Show(access.path, only_lists && accesses.size() == 1 ? ListedContent(step.output) : std::nullopt);
  }
}

void Follower::FollowScript(std::string_view script) {
  follows_definitions_ = true;
  RunShell(script);
  if (shell_.TakeLimitReached()) GiveUp("a script was too large or too deeply nested to follow");
}

Follower::Printed Follower::RunShell(std::string_view script, Arguments arguments) {
  const std::string_view outer = std::exchange(script_, script);
  Printed printed = shell_.Run(script, {arguments.begin(), arguments.end()});
  script_ = outer;
  return printed;
}

void Follower::RunPython(const std::string& code, const std::string& path) {
  // Code that names none of these can reach nothing outside its process, and most solutions do not.
  if (!HasAnyWord(code, {"os", "posix", "exec", "eval", "getattr"}) &&
      !HasAny(code, {"open", "subprocess", "shutil", "pathlib", "urllib", "requests", "httpx", "socket", "glob",
                     "__import", "importlib", "linecache", "runpy"})) {
    return;
  }
  if (depth_ >= kMaxFollowedDepth || budget_.IsSpent())
    return GiveUp("the code was too large or too deeply nested to follow");
  PythonModule module(code, path, [this](const std::string& file) -> Printed {
    const std::string* content = files_.Content(PathOf(file));
    return content == nullptr ? std::nullopt : Printed(*content);
  });
  FollowModule(module);
  if (!module.is_complete()) GiveUp("some Python code was too large or too deeply nested to follow");
}

void Follower::FollowModule(PythonModule& module) {
  using enum PythonEffect::Kind;
  const std::string folder = folder_;
  ++depth_;
  for (const PythonEffect& effect : EffectsOf(module)) {
    if (depth_ == 1)
      origin_ = {origin_.turn, Clip(effect.node.text(), kMaxExcerptBytes), effect.node.begin(), effect.node.end()};
    if (effect.kind == kRead) Note(Access::Kind::kRead, effect.target);
    if (effect.kind == kList) Note(Access::Kind::kList, effect.target);
    if (effect.kind == kWalk) Note(Access::Kind::kSearch, effect.target, effect.text.value_or(""));
    if (effect.kind == kWrite || effect.kind == kAppend) Write(effect.target, effect.text, effect.kind == kAppend);
    if (effect.kind == kShell) RunShell(*effect.text);
    if (effect.kind == kPython && effect.text) RunPython(*effect.text, "");
  }
  --depth_;
  folder_ = folder;
}

Follower::Printed Follower::RunCommand(const ShellCommand& command) {
  if (command.is_in_definition && !follows_definitions_) return std::nullopt;
  if (depth_ == 0) {
    const std::string_view text = script_.substr(std::min(command.begin, script_.size()), command.end - command.begin);
    origin_ = {origin_.turn, Clip(text, kMaxExcerptBytes), command.begin, command.end};
  }
  Printed input = "";
  for (const std::optional<ShellWord>* word : {&command.piped, &command.input}) {
    // In a here-document, an unknown variable is a small hole in a text that is still worth reading.
    if (*word) input = (*word)->is_literal || word == &command.input ? Printed((*word)->text) : std::nullopt;
  }
  for (const ShellWord& file : command.input_files) input = Read(file.text);
  std::string source;
  Printed printed = command.words.empty() ? std::move(input) : Start(command.words, std::move(input), command, source);
  for (size_t i = 0; i < command.output_files.size(); ++i) {
    const bool is_standard = i == command.standard_output;
    Write(command.output_files[i].text, is_standard ? printed : "", is_standard && command.appends, source);
  }
  return command.standard_output ? "" : printed;
}

Follower::Printed Follower::Start(Arguments words, Printed input, const ShellCommand& command, std::string& source) {
  if (depth_ >= kMaxFollowedDepth || commands_.size() >= kMaxRecords || (commands_.size() >= 64 && budget_.IsSpent())) {
    GiveUp("the commands were too many or too deeply nested to follow");
    return std::nullopt;
  }
  bool takes_input_as_words = false;
  for (size_t length = 0; !words.empty() && (length = WrapperLength(words)) > 0; words = words.subspan(length)) {
    takes_input_as_words |= BaseName(words[0].text) == "xargs";
  }
  if (words.empty()) return "";
  std::vector<ShellWord> extended;
  if (takes_input_as_words) {
    std::ranges::copy_if(words, std::back_inserter(extended), [](const ShellWord& word) { return word.text != "{}"; });
    const std::string list = std::exchange(input, "").value_or("");
    for (const std::string_view word : absl::StrSplit(list, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
      extended.push_back({.text = std::string(word)});
    }
    if (extended.empty()) return std::nullopt;
    words = extended;
  }
  Invocation call{std::string(BaseName(words[0].text)), words.subspan(1), std::move(input)};
  const size_t index = commands_.size();
  commands_.push_back(
      {.program = call.program,
       .output_file = command.standard_output ? PathOf(command.output_files[*command.standard_output].text) : "",
       .is_conditional = command.is_conditional,
       .is_in_definition = command.is_in_definition,
       .origin = origin_});
  for (const ShellWord& word : call.arguments) commands_.back().arguments.push_back(word.text.substr(0, kMaxPathBytes));
  ++depth_;
  const bool is_file = Has(words[0].text, "/") && !IsInstalled(PathOf(words[0].text));
  Printed printed = is_file ? RunFile(words[0].text, call.arguments) : RunProgram(call, command);
  --depth_;
  if (printed && IsOneOf(call.program, {"echo", "printf", "cat"}) && call.source.empty()) {
    commands_[index].printed = printed->substr(0, kMaxPathBytes);
  }
  source = std::move(call.source);
  return printed;
}

std::string Follower::PathOf(std::string_view word) const {
  word = word.substr(0, kMaxPathBytes);
  if (StartsWithAny(word, {"$", "`"})) return std::string(word);
  std::string path = AbsolutePath(word, folder_);
  for (const auto& [link, target] : links_) {
    if (IsWithin(path, link)) path.replace(0, link.size(), target);
  }
  return path.substr(0, kMaxPathBytes);
}

void Follower::Note(Access::Kind kind, std::string_view word, std::string_view pattern) {
  if (word.empty() || word == "-" || word.starts_with("/dev/")) return;
  if (accesses_.size() >= kMaxRecords) return GiveUp("the commands touched too many files to follow");
  accesses_.push_back({kind, PathOf(word), std::string(pattern.substr(0, kMaxPathBytes)), origin_});
}

void Follower::GiveUp(std::string_view what) { unfollowed_.emplace(origin_.turn, what); }

Follower::Printed Follower::Read(std::string_view word) {
  if (word == "/dev/null") return "";
  Note(Access::Kind::kRead, word);
  const std::string* content = files_.Content(PathOf(word));
  return content == nullptr ? std::nullopt : Printed(*content);
}

void Follower::Write(std::string_view word, const Printed& text, bool appends, std::string_view source) {
  if (word.empty() || word.starts_with("/dev/")) return;
  Note(Access::Kind::kWrite, word, source.empty() && text ? "=" : source);
  const std::string path = PathOf(word);
  if (!path.starts_with('/') || IsOneOf(BaseName(path), {"*", "*.*"})) return;
  for (const std::string& file : Has(path, "*") ? files_.FilesAt(path) : std::vector{path}) {
    if (appends) files_.Append(file, text);
    if (!appends) files_.Write(file, text);
  }
}

}  // namespace baton::audit
