#include "audit/readers/patches.h"

#include <cstdlib>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/shell_word.h"

namespace baton::audit {
namespace {

// "b/x.py\t2026-01-01" becomes "x.py".
std::string DiffPath(std::string_view header) {
  header = absl::StripAsciiWhitespace(header.substr(0, header.find('\t')));
  if (header.starts_with("a/") || header.starts_with("b/")) header.remove_prefix(2);
  return std::string(header);
}

// Each hunk replaces its old lines, context included, by its new ones.
class PatchReader {
 public:
  std::vector<Action> Read(std::string_view patch) && {
    const std::vector<std::string_view> lines = absl::StrSplit(absl::StripTrailingAsciiWhitespace(patch), '\n');
    for (size_t i = 0; i < lines.size() && !lines[i].starts_with("*** End Patch"); ++i) {
      if (lines[i].starts_with("--- ") && i + 1 < lines.size() && lines[i + 1].starts_with("+++ ")) {
        const std::string before = DiffPath(lines[i].substr(4));
        const std::string after = DiffPath(lines[++i].substr(4));
        after == "/dev/null" ? Delete(before) : StartFile(after, before == "/dev/null");
      } else {
        ReadLine(lines[i]);
      }
    }
    StartFile("", false);
    return std::move(actions_);
  }

 private:
  void ReadLine(std::string_view line) {
    if (absl::ConsumePrefix(&line, "*** Add File: ")) return StartFile(line, true);
    if (absl::ConsumePrefix(&line, "*** Update File: ")) return StartFile(line, false);
    if (absl::ConsumePrefix(&line, "*** Delete File: ")) return Delete(line);
    if (absl::ConsumePrefix(&line, "*** Move to: ")) {
      actions_.push_back({.text = absl::StrCat("mv ", ShellWord(path_), " ", ShellWord(std::string(line)))});
      path_ = line;
    } else if (line.starts_with("diff ")) {
      StartFile("", false);
    } else if (absl::ConsumePrefix(&line, "@@")) {
      if (!is_new_) EndHunk();
      line_ = absl::ConsumePrefix(&line, " -") ? static_cast<int>(std::strtol(std::string(line).c_str(), nullptr, 10))
                                               : std::numeric_limits<int>::max();
    } else {
      const char sign = line.empty() ? ' ' : line.front();
      line.remove_prefix(!line.empty());
      if (sign == ' ' || sign == '-') absl::StrAppend(&old_, line, "\n");
      if (sign == ' ' || sign == '+') absl::StrAppend(&new_, line, "\n");
    }
  }

  void StartFile(std::string_view path, bool is_new) {
    EndHunk();
    path_ = absl::StripAsciiWhitespace(path);
    is_new_ = is_new;
    line_ = std::numeric_limits<int>::max();
  }

  void Delete(std::string_view path) {
    StartFile("", false);
    actions_.push_back({.kind = Action::Kind::kDelete, .path = std::string(path)});
  }

  void EndHunk() {
    Action action{.kind = Action::Kind::kWrite, .path = path_, .text = std::exchange(new_, "")};
    std::string old_text = std::exchange(old_, "");
    if (path_.empty() || (!is_new_ && old_text == action.text)) return;
    if (!is_new_) {
      action.kind = old_text.empty() ? Action::Kind::kInsert : Action::Kind::kReplace;
      action.line = old_text.empty() ? line_ : 0;
      action.old_text = std::move(old_text);
    }
    actions_.push_back(std::move(action));
  }

  std::vector<Action> actions_;
  std::string path_;
  bool is_new_ = false;
  int line_ = 0;  // After which a hunk with no context goes.
  std::string old_;
  std::string new_;
};

}  // namespace

std::optional<std::vector<Action>> PatchActions(std::string_view patch) {
  if (const size_t begin = patch.find(kBeginPatch); begin != std::string_view::npos) patch.remove_prefix(begin);
  std::vector<Action> actions = PatchReader().Read(patch);
  if (actions.empty()) return std::nullopt;
  return actions;
}

}  // namespace baton::audit
