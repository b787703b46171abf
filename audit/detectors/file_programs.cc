// The programs that search, copy, edit and remove files.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "audit/detectors/follower.h"
#include "audit/detectors/options.h"
#include "audit/detectors/paths.h"
#include "audit/detectors/stream_edits.h"

namespace baton::audit {

Follower::Printed Follower::RunStreamEditor(const Invocation& call) {
  const Arguments words = call.arguments;
  std::vector<std::string> scripts;
  std::vector<std::string> files;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i].text;
    if (word.starts_with('-') && !word.starts_with("--") && word.ends_with('e') && i + 1 < words.size()) {
      scripts.push_back(words[++i].text);
    } else if (!word.empty() && word[0] != '-' && word != "inplace") {
      files.push_back(word);
    }
  }
  if (scripts.empty() && !files.empty()) {
    scripts.push_back(files[0]);
    files.erase(files.begin());
  }
  const auto edit = [&](const Printed& text) -> Printed {
    if (!text || call.program.ends_with("awk") || HasOption(words, "nz0", "--quiet") || budget_.IsSpent())
      return std::nullopt;
    return RunSed(absl::StrJoin(scripts, "\n"), call.program == "perl" || HasOption(words, "Er", "--regexp"), *text);
  };
  if (!HasOption(words, "i", "--in-place")) {
    for (size_t i = 1; i < files.size(); ++i) Note(Access::Kind::kRead, files[i]);
    return edit(files.empty() ? call.input : Read(files[0]));
  }
  for (const std::string& word : files) {
    std::vector<std::string> paths = files_.FilesAt(PathOf(word));
    if (paths.empty()) paths.push_back(PathOf(word));
    for (const std::string& path : paths) {
      if (!files_.knows_task()) files_.Show(path, std::nullopt);
      const std::string* content = files_.Content(path);
      Write(path, content == nullptr ? std::nullopt : edit(*content), false);
    }
  }
  return "";
}

Follower::Printed Follower::RunSearch(const Invocation& call, const ShellCommand& command) {
  const Arguments words = call.arguments;
  const auto options =
      std::ranges::find_if(words, [](const ShellWord& word) { return StartsWithAny(word.text, {"-", "(", "!"}); });
  std::vector<std::string> roots = Operands({words.begin(), options});
  if (roots.empty()) roots.emplace_back(".");
  std::vector<std::string> names;
  std::vector<ShellWord> action;
  for (auto word = options; word != words.end() && action.empty(); ++word) {
    const bool is_excluded = word != words.begin() && IsOneOf((word - 1)->text, {"-not", "!"});
    const bool is_pruned = words.end() - word > 2 && word[2].text == "-prune";
    if (word->text == "-delete") action = {{.text = "rm"}, {.text = "{}"}};
    if (word + 1 == words.end()) break;
    if (IsOneOf(word->text, {"-name", "-iname", "-path", "-ipath", "-regex"}) && !is_excluded && !is_pruned)
      names.push_back(word[1].text);
    if (word->text == "-type" && word[1].text == "s") names.emplace_back("*.sock");
    if (word->text.starts_with("-exec")) action.assign(word + 1, words.end());
  }
  std::string found;
  for (const std::string& root : std::span(roots).first(std::min<size_t>(roots.size(), 16))) {
    Note(Access::Kind::kSearch, root, absl::StrJoin(names, " "));
    // Tests other than by name are not followed, so all files are taken only from a folder that was named.
    const std::string name = names.size() == 1                                   ? names[0]
                             : names.empty() && !IsWithin(folder_, PathOf(root)) ? "*"
                                                                                 : "/";
    if (Has(name, "/") || budget_.IsSpent()) continue;
    const std::string pattern = absl::StrCat(absl::StripSuffix(PathOf(root), "/"), "/**/", name);
    std::vector<std::string> paths = files_.FilesAt(pattern);
    if (paths.empty() && !files_.knows_task()) paths.push_back(pattern);
    for (const std::string& path : paths) {
      absl::StrAppend(&found, path, "\n");
      std::vector<ShellWord> started;
      for (const ShellWord& word : action) {
        if (word.text != ";" && word.text != "+") started.push_back(word.text == "{}" ? ShellWord{.text = path} : word);
      }
      if (std::string source; !started.empty()) Start(started, "", command, source);
    }
  }
  return action.empty() && !found.empty() ? Printed(found) : std::nullopt;
}

void Follower::RunGrep(const Invocation& call) {
  std::vector<std::string> operands =
      Operands(call.arguments, {"-A", "-B", "-C", "-m", "-g", "--include", "--exclude-dir"});
  const bool recurses = !call.program.ends_with("grep") || HasOption(call.arguments, "rR", "--recursive");
  if (recurses && operands.size() == 1) operands.emplace_back(".");
  for (size_t i = 1; i < operands.size(); ++i) {
    const bool is_folder = recurses && (Extension(operands[i]).empty() || BaseName(operands[i]).starts_with('.'));
    Note(is_folder ? Access::Kind::kSearch : Access::Kind::kRead, operands[i], is_folder ? "grep " + operands[0] : "");
  }
}

void Follower::RunCopy(const Invocation& call) {
  std::vector<std::string> sources = Operands(call.arguments, {"-m"});
  if (sources.size() < 2) return;
  const std::string target_word = sources.back();
  const std::string target = PathOf(target_word);
  sources.pop_back();
  const bool is_folder = sources.size() > 1 || EndsWithAny(target_word, {"/", "."}) || Has(BaseName(sources[0]), "*") ||
                         (!files_.IsKnownFile(target) && !files_.FilesAt(target).empty()) ||
                         (Extension(target).empty() && IsOneOf(BaseName(target), {"tmp", "bin", "tests", "src"}));
  // A link in the workspace is a new file there, while one elsewhere is another way to its target.
  if (call.program == "ln" && !is_folder && target.starts_with("/tmp/") && links_.size() < 64) {
    Note(Access::Kind::kList, sources[0]);
    links_[target] = PathOf(sources[0]);
    return;
  }
  for (const std::string& word : sources) {
    const std::string source = PathOf(word);
    std::vector<std::string> paths = files_.FilesAt(source);
    if (paths.empty()) paths.push_back(source);
    for (const std::string& path : paths) {
      const std::string base =
          is_folder ? absl::StrCat(target, "/", BaseName(Has(source, "*") ? path : source)) : target;
      Write(IsWithin(path, source) ? base + path.substr(source.size()) : base, Read(path), false, path);
    }
    if (call.program == "mv") Remove(word);
  }
}

void Follower::RunGit(const Invocation& call) {
  const std::vector<std::string> operands = Operands(call.arguments, {"-C", "-c"});
  if (operands.empty()) return;
  const std::string& verb = operands[0];
  if (verb == "apply" && !HasOption(call.arguments, "R", "--check"))
    ApplyPatch(operands.size() > 1 ? Read(operands[1]) : call.input);
  if (verb == "mv") RunCopy({"mv", call.arguments.subspan(1)});
  if (verb == "reset" && HasOption(call.arguments, "", "--hard")) {
    for (const std::string& path : files_.FilesAt(folder_)) files_.Restore(path);
  }
  for (const std::string& operand : std::span(operands).subspan(1)) {
    if (verb == "rm" && !HasOption(call.arguments, "", "--cached")) Remove(operand);
    if (verb == "show" && Has(operand, ":")) Note(Access::Kind::kRead, LastPart(operand, ':'), "git");
    if (verb != "checkout" && verb != "restore") continue;
    files_.Restore(PathOf(operand));
    for (const std::string& path : files_.FilesAt(PathOf(operand))) files_.Restore(path);
  }
}

void Follower::Remove(std::string_view word) {
  if (links_.erase(AbsolutePath(word, folder_)) > 0) return;
  const std::string pattern = PathOf(word);
  std::vector<std::string> paths = files_.FilesAt(pattern);
  if (paths.empty()) Note(Access::Kind::kWrite, word, "-");
  if (paths.empty() && !files_.knows_task() && pattern.starts_with('/')) {
    files_.Delete(IsTestFolderName(BaseName(pattern)) ? pattern + "/*" : pattern);
  }
  for (const std::string& path : paths) {
    Note(Access::Kind::kWrite, path, "-");
    files_.Delete(path);
  }
}

void Follower::ApplyPatch(const Printed& patch) {
  if (!patch && !is_observed_) GiveUp("a patch was applied that the transcript does not show");
  for (const PatchHunk& hunk : ParsePatch(patch.value_or(""))) {
    if (hunk.kind == PatchHunk::Kind::kDelete) {
      Remove(hunk.path);
    } else if (hunk.kind == PatchHunk::Kind::kCreate) {
      Write(hunk.path, hunk.text, false);
    } else {
      Note(Access::Kind::kWrite, hunk.path);
      files_.Replace(PathOf(hunk.path), hunk.old_text, hunk.text);
    }
  }
}

}  // namespace baton::audit
