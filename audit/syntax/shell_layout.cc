#include "audit/syntax/shell_layout.h"

#include <vector>

#include "audit/syntax/words.h"

namespace baton::audit {
namespace {

class LayoutScanner {
 public:
  explicit LayoutScanner(std::string_view script) : script_(script), layout_{.script = std::string(script)} {}

  ShellLayout Scan() && {
    for (; at_ < script_.size(); ++at_) {
      const char c = script_[at_];
      if (c == '\\') {
        ++at_;
      } else if (c == '(' && script_.substr(at_).starts_with("((")) {
        at_ = Find("))", at_) + 1;
      } else if (open_.ends_with('"')) {
        if (c == '"') open_.pop_back();
        if (c == '(' && script_[at_ - 1] == '$') open_ += c;
      } else {
        ScanUnquoted(c);
      }
    }
    return std::move(layout_);
  }

 private:
  size_t Find(std::string_view part, size_t from) const { return std::min(script_.find(part, from), script_.size()); }
  void Blank(size_t begin, size_t end, char with) { layout_.script.replace(begin, end - begin, end - begin, with); }

  void ScanUnquoted(char c) {
    if (c == '"' || c == '(') {
      open_ += c;
    } else if (c == ')') {
      if (open_.empty()) pipes_ = 0;  // They separated the patterns of a case.
      if (!open_.empty()) open_.pop_back();
    } else if (c == '\'') {
      const bool has_escapes = at_ > 0 && script_[at_ - 1] == '$';
      for (++at_; at_ < script_.size() && script_[at_] != '\''; ++at_) at_ += has_escapes && script_[at_] == '\\';
    } else if (c == '#' && (at_ == 0 || absl::ascii_isspace(script_[at_ - 1]) || script_[at_ - 1] == ';')) {
      const size_t end = Find("\n", at_);
      Blank(at_, end, ' ');
      at_ = end - 1;
    } else if (c == '|') {
      ++pipes_;
    } else if (c == '<' && script_.substr(at_).starts_with("<<<")) {
      at_ += 2;
    } else if (c == '<' && script_.substr(at_).starts_with("<<")) {
      OpenDocument();
    } else if (c == '\n') {
      EndLine();
    }
  }

  void OpenDocument() {
    const size_t begin = at_;
    HereDocument document{.expands = true, .strips_tabs = script_.substr(begin).starts_with("<<-")};
    size_t end = std::min(script_.find_first_not_of(" \t", begin + 2 + document.strips_tabs), script_.size());
    std::string delimiter;
    for (char quote = 0; end < script_.size() && script_[end] != '\n'; ++end) {
      const char c = script_[end];
      if (quote == 0 && Has(" \t;&|<>()", std::string_view(&c, 1))) break;
      if (c == '\'' || c == '"' || c == '\\') {
        document.expands = false;
        if (c != '\\') quote = quote == 0 ? c : 0;
      } else {
        delimiter += c;
      }
    }
    Blank(begin + 1, end, '_');
    document.begin = document.end = end;
    layout_.documents[begin] = document;
    pending_.emplace_back(begin, std::move(delimiter));
    at_ = end - 1;
  }

  void EndLine() {
    const std::string_view line =
        absl::StripTrailingAsciiWhitespace(std::string_view(layout_.script).substr(line_begin_, at_ - line_begin_));
    if (!line.empty() && !EndsWithAny(line, {"|", "&&"})) {
      const bool is_open = EndsWithAny(line, {";", "&", "(", "{", " do", ";do", " then", ";then", " else", " in"});
      if (pipes_ >= 2 && !is_open) layout_.script[at_] = ';';
      pipes_ = 0;
    }
    for (const auto& [offset, delimiter] : pending_) ReadBody(layout_.documents[offset], delimiter);
    pending_.clear();
    line_begin_ = at_ + 1;
  }

  void ReadBody(HereDocument& document, std::string_view delimiter) {
    document.begin = std::min(at_ + 1, script_.size());
    document.end = script_.size();
    while (at_ < script_.size()) {
      const size_t begin = at_ + 1;
      at_ = Find("\n", begin);
      std::string_view line = script_.substr(begin, at_ - begin);
      while (document.strips_tabs && line.starts_with('\t')) line.remove_prefix(1);
      if (line != delimiter) continue;
      document.end = begin;
      break;
    }
    Blank(document.begin, at_, ' ');
  }

  std::string_view script_;
  ShellLayout layout_;
  size_t at_ = 0;
  size_t line_begin_ = 0;
  int pipes_ = 0;
  std::string open_;                                     // The double quotes and parentheses around `at_`.
  std::vector<std::pair<size_t, std::string>> pending_;  // Here-documents of this line, with their delimiters.
};

}  // namespace

ShellLayout LayOutShell(std::string_view script) { return LayoutScanner(script).Scan(); }

}  // namespace baton::audit
