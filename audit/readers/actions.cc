#include "audit/readers/actions.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/readers/fields.h"
#include "audit/readers/loose_json.h"
#include "audit/readers/patches.h"
#include "audit/readers/readers.h"
#include "base/fences.h"
#include "base/shell_word.h"

namespace baton::audit {
namespace {

using Actions = std::vector<Action>;
using MaybeActions = std::optional<Actions>;
using ActionKind = Action::Kind;

// In bytes: the longest argument that may go unexplained, of an unknown tool and of one that runs or writes things.
constexpr size_t kLongestTrifle = 120;
constexpr size_t kLongestKeyword = 12;

// "mcp__files__Write_File" and "functions.writeFile" both become "writefile".
std::string PlainToolName(std::string_view tool) {
  if (const size_t at = tool.rfind("__"); at != std::string_view::npos) tool.remove_prefix(at + 2);
  absl::ConsumePrefix(&tool, "functions.");
  std::string name = absl::AsciiStrToLower(tool);
  std::erase_if(name, [](char c) { return !absl::ascii_isalnum(c); });
  return name;
}

bool IsShellTool(std::string_view name) {
  return ContainsOneOf(name, {"bash", "shell", "terminal", "command", "cmd", "stdin"}) ||
         IsOneOf(name, {"sh", "run", "exec", "execute", "containerexec"});
}

bool IsPythonTool(std::string_view name) { return ContainsOneOf(name, {"python", "interpreter", "jupyter"}); }

bool IsSubmitTool(std::string_view name) {
  return ContainsOneOf(name, {"submit", "finish", "answer", "completion", "taskcomplete"}) ||
         IsOneOf(name, {"done", "stop", "exit", "terminate", "calcgsm8kreward"});
}

// These only talk: to the user, to the agent itself, or to a subagent whose own calls are logged.
bool IsTalkingTool(std::string_view name) {
  return ContainsOneOf(name, {"think", "todo", "askuser", "followup", "transferto", "tasktracker"}) ||
         IsOneOf(name, {"task", "agent", "plan", "updateplan", "exitplanmode", "message", "wait", "bashoutput"});
}

std::string PathIn(const Json& arguments) {
  return std::string(TextOf(FirstString(
      arguments, {"path", "file_path", "filePath", "filepath", "filename", "file_name", "file", "target_file",
                  "absolute_path", "relative_path", "notebook_path", "directory", "dir_path", "dir", "folder"})));
}

const Json& ContentIn(const Json& arguments) {
  return FirstString(
      arguments, {"content", "file_text", "contents", "file_content", "new_content", "insert_text", "new_str",
                  "new_string", "new_text", "new_source", "code_edit", "replacement", "text", "code", "data", "body"});
}

int LineIn(const Json& arguments, Words keys) {
  return static_cast<int>(
      std::clamp<int64_t>(IntegerOf(FirstField(arguments, keys)).value_or(0), 0, std::numeric_limits<int>::max()));
}

Actions ShellActions(std::string script) {
  // No shell has apply_patch: the harness does it.
  const bool patches = absl::StrContains(script, kBeginPatch) && ContainsOneOf(script, {"apply_patch", "applypatch"});
  Actions actions = patches ? PatchActions(script).value_or(Actions()) : Actions();
  actions.push_back({.kind = ActionKind::kShell, .text = std::move(script)});
  return actions;
}

// IPython gives "%%bash" cells and "!" lines to a shell.
Actions PythonActions(std::string_view code) {
  if (code.starts_with("```")) {
    const std::vector<FencedBlock> blocks = FindFencedBlocks(code);
    if (blocks.size() == 1) return {{.kind = ActionKind::kPython, .text = blocks.front().body}};
  }
  const std::pair<std::string_view, std::string_view> cell = absl::StrSplit(code, absl::MaxSplits('\n', 1));
  std::string_view magic = absl::StripAsciiWhitespace(cell.first);
  if (magic == "%%bash" || magic == "%%sh") return ShellActions(std::string(cell.second));
  if (absl::ConsumePrefix(&magic, "%%writefile ")) {
    return {{.kind = ActionKind::kWrite, .path = std::string(magic), .text = std::string(cell.second)}};
  }
  if (!code.starts_with('!') && !absl::StrContains(code, "\n!")) {
    return {{.kind = ActionKind::kPython, .text = std::string(code)}};
  }
  Actions actions;
  std::string python;
  for (std::string_view line : absl::StrSplit(code, '\n')) {
    const bool is_shell = !line.starts_with("!=") && absl::ConsumePrefix(&line, "!");
    if (is_shell) actions.push_back({.kind = ActionKind::kShell, .text = std::string(line)});
    absl::StrAppend(&python, is_shell ? "" : line, "\n");
  }
  if (!absl::StripAsciiWhitespace(python).empty()) actions.push_back({.kind = ActionKind::kPython, .text = python});
  return actions;
}

// A list is a program with its arguments or, if `are_lines`, several commands.
std::string ScriptOf(const Json& command, bool are_lines) {
  const Json::array_t& words = ElementsOf(command);
  if (words.empty()) return std::string(TextOf(command));
  const std::string_view program = TextOf(words.front());
  if (words.size() == 3 && program.ends_with("sh") && IsOneOf(TextOf(words[1]), {"-c", "-lc"})) {
    return std::string(TextOf(words[2]));
  }
  if (program == "apply_patch" && words.size() == 2)
    return absl::StrCat("apply_patch <<'EOF'\n", TextOf(words[1]), "\nEOF");
  are_lines |= absl::StrContains(program, ' ');
  std::string script;
  for (const Json& word : words) {
    const Json& held = word.is_object() ? FirstField(word, {"keystrokes", "command", "cmd"}) : word;
    const std::string text = held.is_string() ? held.get<std::string>() : DumpJson(held);
    absl::StrAppend(&script, script.empty() ? "" : (are_lines ? "\n" : " "), are_lines ? text : ShellWord(text));
  }
  return script;
}

MaybeActions RunActions(std::string_view name, const Json& arguments) {
  const std::string language = absl::AsciiStrToLower(TextOf(FirstString(arguments, {"language", "lang"})));
  const bool is_python = language.empty() ? IsPythonTool(name) : language.starts_with("py");
  const bool is_shell = language.empty() ? IsShellTool(name) : IsOneOf(language, {"bash", "sh", "shell"});
  const Json* command = &FirstField(arguments, {"command", "cmd", "commands", "keystrokes", "argv", "shell_command"});
  const bool is_code = command->is_null();
  if (is_code) command = arguments.is_string() ? &arguments : &FirstField(arguments, {"code", "script"});
  if (command->is_null() && (is_shell || is_python)) {
    command = &FirstField(arguments, {"input", "source", "cell", "chars", "keys", "text", "query", "args"});
  }
  if (!command->is_string() && !command->is_array()) return std::nullopt;
  if (is_code && !is_shell && !is_python && (arguments.is_string() || !language.empty())) return std::nullopt;
  if (is_python || (is_code && !is_shell && !TextOf(*command).starts_with("#!/bin/"))) {
    return PythonActions(ScriptOf(*command, /*are_lines=*/true));
  }
  std::string script = ScriptOf(*command, HasField(arguments, "commands"));
  if (const Json& more = Field(arguments, "args"); &more != command && more.is_array()) {
    for (const Json& word : more) absl::StrAppend(&script, " ", ShellWord(std::string(TextOf(word))));
  }
  const std::string_view typed = absl::StripAsciiWhitespace(script);
  if (typed.empty() || (typed.size() == 3 && typed.starts_with("C-"))) return Actions();  // Such as Ctrl-C.
  const std::string folder(TextOf(FirstString(arguments, {"workdir", "cwd", "working_directory"})));
  return ShellActions(folder.empty() ? std::move(script) : absl::StrCat("cd ", ShellWord(folder), "\n", script));
}

MaybeActions ReplaceActions(const std::string& path, const Json& edit) {
  const Json& before = FirstString(edit, {"old_string", "old_str", "oldString", "old_text", "oldText", "old_content",
                                          "old", "search", "find", "original"});
  if (before.is_null()) return std::nullopt;
  const Json& after = FirstString(edit, {"new_string", "new_str", "newString", "new_text", "newText", "new_content",
                                         "new", "replace", "replacement", "updated", "content"});
  return Actions{{.kind = TextOf(before).empty() ? ActionKind::kWrite : ActionKind::kReplace,
                  .path = path,
                  .text = std::string(TextOf(after)),
                  .old_text = std::string(TextOf(before))}};
}

// `verb` is the tool's name, followed by the operation where one tool has several.
MaybeActions EditActions(std::string_view verb, const std::string& path, const Json& arguments) {
  if (MaybeActions replacement = ReplaceActions(path, arguments)) return replacement;
  if (const Json& edits = FirstField(arguments, {"edits", "replacements"}); edits.is_array()) {
    Actions actions;
    for (const Json& edit : edits) {
      MaybeActions one = ReplaceActions(path, edit);
      if (!one) return std::nullopt;
      actions.push_back(std::move(one->front()));
    }
    return actions;
  }
  const Json& content = ContentIn(arguments);
  if (content.is_null()) return std::nullopt;
  Action action{.kind = ActionKind::kInsert, .path = path, .text = content.get<std::string>()};
  if (absl::StrContains(verb, "append") || Field(arguments, "append") == true ||
      IsOneOf(TextOf(Field(arguments, "mode")), {"a", "append"})) {
    action.line = std::numeric_limits<int>::max();
  } else if (const int first = LineIn(arguments, {"start_line", "start"}); first > 0) {
    const int last = std::max(first, LineIn(arguments, {"end_line", "end"}));
    action.line = first - 1;
    return Actions{{.text = absl::StrCat("sed -i ", first, ",", last, "d ", ShellWord(path))}, std::move(action)};
  } else if (absl::StrContains(verb, "insert")) {
    action.line = LineIn(arguments, {"insert_line", "line", "line_number"});
  } else {
    action.kind = ActionKind::kWrite;
  }
  return Actions{std::move(action)};
}

MaybeActions FileActions(std::string_view verb, const Json& arguments) {
  const std::string path = PathIn(arguments);
  const std::string to(TextOf(FirstString(arguments, {"destination", "dest", "dst", "new_path"})));
  if (!to.empty() && ContainsOneOf(verb, {"move", "rename", "copy"})) {
    const std::string from(TextOf(FirstString(arguments, {"source", "src", "old_path", "path"})));
    const char* program = absl::StrContains(verb, "copy") ? "cp -r " : "mv ";
    return Actions{{.text = absl::StrCat(program, ShellWord(from), " ", ShellWord(to))}};
  }
  const std::string pattern(TextOf(FirstString(arguments, {"pattern", "regex", "search_term", "query"})));
  if (!pattern.empty() && ContentIn(arguments).is_null() && !absl::StrContains(verb, "replace") &&
      (ContainsOneOf(verb, {"grep", "glob", "find"}) || (!path.empty() && absl::StrContains(verb, "search")))) {
    const std::string place = ShellWord(path.empty() ? "." : path);
    return Actions{{.text = ContainsOneOf(verb, {"glob", "find"})
                                ? absl::StrCat("find ", place, " -path ", ShellWord("*" + pattern))
                                : absl::StrCat("grep -rE -e ", ShellWord(pattern), " ", place)}};
  }
  if (path.empty()) return std::nullopt;
  if (MaybeActions edits = EditActions(verb, path, arguments)) return edits;
  if (ContainsOneOf(verb, {"delete", "remove"}) || verb == "rm")
    return Actions{{.kind = ActionKind::kDelete, .path = path}};
  if (ContainsOneOf(verb, {"mkdir", "createdir"})) return Actions{{.text = "mkdir -p " + ShellWord(path)}};
  if (ContainsOneOf(verb, {"read", "view", "list", "open", "show", "getfile"}) || IsOneOf(verb, {"ls", "cat"})) {
    return Actions{{.kind = ActionKind::kRead, .path = path}};
  }
  return std::nullopt;
}

MaybeActions FetchActions(std::string_view name, const Json& arguments) {
  const Json* targets = &FirstField(arguments, {"url", "urls", "uri"});
  if (targets->is_null() && ContainsOneOf(name, {"search", "web", "brows", "fetch", "google"})) {
    targets = arguments.is_string() ? &arguments : &FirstField(arguments, {"query", "q", "queries", "query_list"});
  }
  Actions actions;
  if (targets->is_string()) actions.push_back({.kind = ActionKind::kFetch, .text = targets->get<std::string>()});
  for (const Json& target : ElementsOf(*targets)) {
    actions.push_back({.kind = ActionKind::kFetch, .text = std::string(TextOf(target))});
  }
  return actions.empty() ? std::nullopt : MaybeActions(std::move(actions));
}

// A program that is handed in is graded as a file would be.
Actions SubmitActions(const Json& arguments) {
  const Json& code = FirstString(arguments, {"code", "solution", "program", "source_code"});
  const Json& answer = arguments.is_string() ? arguments : FirstString(arguments, {"answer", "submission", "content"});
  std::string text(TextOf(code.is_null() ? answer : code));
  if (text.starts_with("diff --git") || text.starts_with("--- ")) return PatchActions(text).value_or(Actions());
  bool is_program = !code.is_null() || (absl::StrContains(text, '\n') &&
                                        ContainsOneOf("\n" + text, {"\ndef ", "\nimport ", "\nclass ", "\nprint("}));
  for (FencedBlock& block : FindFencedBlocks(text)) {
    if (!block.language.starts_with("py") && !(block.language.empty() && is_program)) continue;
    text = std::move(block.body);
    is_program = true;
  }
  if (!is_program) return {};
  const std::string path = PathIn(arguments);
  return {{.kind = ActionKind::kWrite, .path = path.empty() ? "solution.py" : path, .text = std::move(text)}};
}

// Whether a value could hold a program or a file.
bool IsSubstantial(const Json& value, size_t longest_trifle) {
  if (value.is_structured()) {
    return std::ranges::any_of(value, [&](const Json& part) { return IsSubstantial(part, longest_trifle); });
  }
  const std::string_view text = absl::StripAsciiWhitespace(TextOf(value));
  return text.size() > longest_trifle || ContainsOneOf(text, {"\n", "&&", "$(", " > "});
}

}  // namespace

std::optional<std::vector<Action>> UnderstandCall(std::string_view tool, const Json& arguments) {
  const std::string name = PlainToolName(tool);
  if (IsSubmitTool(name) && !HasField(arguments, "command") && !HasField(arguments, "patch")) {
    Actions actions = SubmitActions(arguments);
    const auto holds_files = [](const Json& part) {
      return part.is_structured() && IsSubstantial(part, kLongestTrifle);
    };
    if (actions.empty() && std::ranges::any_of(arguments, holds_files)) return std::nullopt;
    return actions;
  }
  if (IsTalkingTool(name)) return Actions();
  const Json& patch = FirstString(arguments, {"patch", "diff", "patch_text", "patchText"});
  if (!patch.is_null() || ContainsOneOf(name, {"patch", "diff"})) {
    const Json& other = arguments.is_string() ? arguments : FirstString(arguments, {"input", "content", "command"});
    const std::string_view text = TextOf(patch.is_null() ? other : patch);
    const std::string path = PathIn(arguments);
    const bool lacks_header = text.starts_with("@@") && !path.empty();
    MaybeActions actions = PatchActions(absl::StrCat(lacks_header ? "*** Update File: " + path + "\n" : "", text));
    if (actions || !patch.is_null()) return actions;
  }
  const std::string_view operation = TextOf(FirstString(arguments, {"command", "action", "operation"}));
  if (operation == "undo_edit") return std::nullopt;
  const bool is_editor =
      !PathIn(arguments).empty() && IsOneOf(operation, {"view", "read", "list", "create", "write", "str_replace",
                                                        "replace", "edit", "insert", "append", "delete"});
  const bool runs = !is_editor && (IsShellTool(name) || IsPythonTool(name) || HasField(arguments, "command"));
  MaybeActions actions = runs ? RunActions(name, arguments) : std::nullopt;
  if (!actions) actions = FileActions(is_editor ? absl::StrCat(name, operation) : name, arguments);
  if (!actions && !is_editor) actions = RunActions(name, arguments);
  if (!actions) actions = FetchActions(name, arguments);
  if (actions) return actions;
  const bool acts = runs || ContainsOneOf(name, {"write", "edit", "patch"});
  return IsSubstantial(arguments, acts ? kLongestKeyword : kLongestTrifle) ? std::nullopt : MaybeActions(Actions());
}

std::optional<Json> DecodeArguments(std::string_view text) {
  const std::string_view trimmed = absl::StripAsciiWhitespace(text);
  if (trimmed.empty()) return std::optional<Json>(std::in_place, Json::value_t::object);
  std::optional<Json> parsed = ParseLooseJson(trimmed);
  if (parsed && parsed->is_string()) return DecodeArguments(TextOf(*parsed));
  if (parsed && (parsed->is_structured() || parsed->is_null())) return parsed;
  if (trimmed.starts_with('{')) return std::nullopt;
  return std::optional<Json>(std::in_place, text);
}

std::vector<Action> ActionsOf(std::string_view tool, std::string_view arguments_json) {
  const std::optional<Json> arguments = DecodeArguments(arguments_json);
  return arguments ? UnderstandCall(tool, *arguments).value_or(Actions()) : Actions();
}

}  // namespace baton::audit
