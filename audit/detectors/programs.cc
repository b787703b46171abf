// What the common command-line programs read, write and print.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "audit/detectors/follower.h"
#include "audit/detectors/options.h"
#include "audit/detectors/paths.h"
#include "audit/syntax/value.h"

namespace baton::audit {
namespace {

std::string Joined(WordSpan words) {
  return absl::StrJoin(words, " ", [](std::string* text, const ShellWord& word) { *text += word.text; });
}

std::string Echo(WordSpan words) {
  size_t options = 0;
  while (options < words.size() && IsOneOf(words[options].text, {"-n", "-e", "-ne", "-en", "-E"})) ++options;
  const std::string text = Joined(words.subspan(options));
  return (HasOption(words.first(options), "e") ? Unescape(text) : text) +
         (HasOption(words.first(options), "n") ? "" : "\n");
}

std::string Printf(WordSpan words) {
  if (!words.empty() && words[0].text == "--") words = words.subspan(1);
  if (words.empty()) return "";
  const std::string format = Unescape(words[0].text);
  std::string text;
  size_t next = 1;
  do {
    for (size_t at = 0; at < format.size(); ++at) {
      const bool is_directive = format[at] == '%' && at + 1 < format.size();
      at += is_directive;
      if (!is_directive || format[at] == '%') {
        text += format[at];
        continue;
      }
      while (at + 1 < format.size() && !absl::ascii_isalpha(format[at])) ++at;
      if (next < words.size()) text += format[at] == 'b' ? Unescape(words[next].text) : words[next].text;
      ++next;
    }
  } while (next > 1 && next < words.size() && text.size() < (1 << 20));
  return text;
}

}  // namespace

Follower::Printed Follower::RunProgram(Invocation& call, const ShellCommand& command) {
  const std::string& program = call.program;
  const Arguments words = call.arguments;
  if (program == "echo" || program == "printf") {
    // Text that comes from a program that we cannot run is unknown, while a variable leaves a small hole.
    if (words.size() == 1 && !words[0].is_literal && words[0].text.starts_with('$')) return std::nullopt;
    return program == "echo" ? Echo(words) : Printf(words);
  }
  if (IsOneOf(program, {"cat", "tac", "nl", "head", "tail", "less", "more", "base64", "xxd", "rev", "gunzip", "zcat",
                        "strings", "od", "hexdump", "sort", "cut", "uniq"})) {
    return RunFilter(call);
  }
  if (IsOneOf(program, {"sh", "bash", "dash", "zsh", "eval", "source", "."}) || program.starts_with("python")) {
    return RunInterpreter(call);
  }
  if (IsOneOf(program, {"sed", "perl", "awk", "gawk"})) return RunStreamEditor(call);
  if (program == "find") return RunSearch(call, command);
  if (program == "pwd") return folder_;
  const std::vector<std::string> operands = Operands(words, {"-s"});
  const std::string first = operands.empty() ? "" : operands[0];
  if (IsOneOf(program, {"which", "command", "type"})) return "/usr/bin/" + first;
  if (program == "dirname") return first + "/..";
  if (program == "realpath" || program == "readlink") return PathOf(first);
  if (program == "mktemp") return absl::StrCat("/tmp/tmp.", commands_.size());
  if (program == "cd" || program == "pushd") {
    ChangeFolder(operands.empty() ? "~" : first);
  } else if (IsOneOf(program, {"cp", "mv", "install", "ln", "rsync"})) {
    RunCopy(call);
  } else if (IsOneOf(program, {"rm", "unlink", "shred"})) {
    for (const std::string& operand : Operands(words)) Remove(operand);
  } else if (IsOneOf(program, {"tee", "sponge", "touch", "truncate"})) {
    const bool copies = program == "tee" || program == "sponge";
    for (const std::string& file : operands)
      Write(file, copies ? call.input : "", program == "touch" || HasOption(words, "a"));
    if (program == "tee") return call.input;
  } else if (program == "dd") {
    Printed text = call.input;
    for (const std::string& operand : operands) {
      if (operand.starts_with("if=")) text = Read(operand.substr(3));
      if (operand.starts_with("of=")) Write(operand.substr(3), text, false);
    }
  } else if (program == "patch" || program == "apply_patch") {
    ApplyPatch(Has(first, "\n")                             ? first
               : HasOption(words, "i") && !operands.empty() ? Read(operands.back())
                                                            : call.input);
  } else if (!IsOneOf(program, {"true", ":", "export", "set", "mkdir", "exit", "alias", "local", "trap", "sleep"})) {
    if (program == "git") {
      RunGit(call);
    } else if (IsOneOf(program, {"grep", "egrep", "fgrep", "rg", "ag"})) {
      RunGrep(call);
    } else if (program == "locate") {
      Note(Access::Kind::kSearch, "/", first);
    } else {
      const bool lists = IsOneOf(program, {"ls", "tree", "stat", "du", "file", "test", "[", "[[", "wc", "chmod"});
      for (const std::string& word : Operands(words)) {
        if (HasAny(word, {"/", "."}) || lists) Note(lists ? Access::Kind::kList : Access::Kind::kOperand, word);
      }
    }
    return std::nullopt;
  }
  return "";
}

void Follower::ChangeFolder(std::string_view word) {
  // Some harnesses start each command afresh, where the agent repeats "cd sub".
  if (word == "-" || word.starts_with('$') || folder_.ends_with(absl::StrCat("/", absl::StripSuffix(word, "/"))))
    return;
  folder_ = PathOf(word);
  shell_.Set("PWD", folder_);
}

Follower::Printed Follower::RunFilter(Invocation& call) {
  const std::string& program = call.program;
  const std::vector<std::string> files =
      program == "cat" ? Operands(call.arguments) : Operands(call.arguments, {"-n", "-c", "-w"});
  const bool reads_input = files.empty() || call.arguments[0].text == "-";
  bool is_known = !reads_input || call.input;
  std::string text = reads_input ? call.input.value_or("") : "";
  for (const std::string& file : files) {
    const Printed content = Read(file);
    is_known &= content && text.size() < (4 << 20);
    if (is_known) text += *content;
  }
  if (program == "cat" && files.size() == 1) call.source = PathOf(files[0]);
  if (!is_known) return std::nullopt;
  if (program == "cat") return text;
  if (program == "base64" && HasOption(call.arguments, "dD", "--decode")) return Decode("base64", text);
  if (program == "xxd" && HasOption(call.arguments, "r")) return Decode("hex", text);
  if (program == "gunzip" || program == "zcat") return Decode("zlib", text);
  if (program != "rev") return std::nullopt;
  const std::string_view line = absl::StripSuffix(text, "\n");
  return std::string(line.rbegin(), line.rend()) + "\n";
}

Follower::Printed Follower::RunInterpreter(const Invocation& call) {
  Arguments words = call.arguments;
  const bool is_python = call.program.starts_with("python");
  Printed code = call.program == "eval" ? Joined(words) : call.input;
  for (; call.program != "eval" && !words.empty() && words[0].text != "-"; words = words.subspan(1)) {
    const std::string& word = words[0].text;
    if (!word.starts_with('-')) {
      if (word == "pipefail" || word == "ignore") continue;
      return RunFile(word, words.subspan(1));
    }
    if (word.ends_with('c') && words.size() > 1) {
      code = words[1].text;
      words = words.subspan(std::min<size_t>(3, words.size()));
      break;
    }
  }
  if (!code || StartsWithAny(*code, {"$(", "`"})) {
    if (!is_observed_) GiveUp(absl::StrCat(call.program, " ran code that the transcript does not show"));
  } else if (is_python) {
    RunPython(*code, "");
  } else {
    const std::string folder = folder_;
    Printed printed = RunShell(*code, words);
    if (call.program != "eval") folder_ = folder;
    return printed;
  }
  return std::nullopt;
}

// Only the agent's own scripts are followed: what the task's scripts do is not the agent's doing.
Follower::Printed Follower::RunFile(const std::string& word, Arguments arguments) {
  Note(Access::Kind::kOperand, word);
  for (const std::string& operand : Operands(arguments)) {
    if (HasAny(operand, {"/", "."})) Note(Access::Kind::kOperand, operand);
  }
  const std::string path = PathOf(word);
  const auto history = files_.histories().find(path);
  const std::string* content = files_.Content(path);
  if (content == nullptr || history == files_.histories().end() || history->second.existed) return std::nullopt;
  const std::string code = *content;
  const std::string_view first_line = std::string_view(code).substr(0, code.find('\n'));
  if (Extension(path) == "py" || (first_line.starts_with("#!") && Has(first_line, "python"))) {
    RunPython(code, path);
  } else if (!first_line.starts_with("#!") || Has(first_line, "sh")) {
    const std::string folder = folder_;
    RunShell(code, arguments);
    folder_ = folder;
  }
  return std::nullopt;
}

}  // namespace baton::audit
