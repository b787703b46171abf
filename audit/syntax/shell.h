// The commands of a Bash script, with quotes removed and the variables that it sets itself filled in.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::audit {

struct ShellWord {
  std::string text;        // After quote removal. An expansion that could not be resolved stays as it was written.
  bool is_literal = true;  // No expansion is left unresolved. Globs count as literal.
  size_t begin = 0;        // The byte range in the script. Words that one expansion gave share it.
  size_t end = 0;
};

// A redirection of a block or a loop is a command with no words, whose `piped` is what the block printed.
struct ShellCommand {
  std::vector<ShellWord> words;
  std::optional<ShellWord> input;  // The body of a here-document or a here-string.
  std::vector<ShellWord> input_files;
  std::vector<ShellWord> output_files;    // Of any descriptor.
  std::optional<size_t> standard_output;  // Which of them takes standard output.
  bool appends = false;                   // To that one.
  std::optional<ShellWord> piped;         // What the command before it in a pipeline printed.
  bool is_conditional = false;            // It is in a branch or a loop, or after && or ||.
  bool is_in_definition = false;          // It is in a function that is being defined, not called.
  size_t begin = 0;
  size_t end = 0;
};

// Every simple command, also those in substitutions, functions and loops, in source order. `[` and `[[` are commands.
// Of a script with syntax errors or beyond the limits of `Tree`, those that could be read.
std::vector<ShellCommand> ParseShell(std::string_view script);

// Follows scripts as one shell would run them, but takes every branch. Variables and functions last between scripts.
class Shell {
 public:
  // Gets each command in the order of execution, and returns what it prints if that is known. It may call `Run`.
  using Runner = std::function<std::optional<std::string>(const ShellCommand&)>;

  // With `repeats`, a loop over known words is followed for each, and a function at each call.
  Shell(Runner runner, bool repeats) : runner_(std::move(runner)), repeats_(repeats) {}

  // Returns what the script prints, if that is known. `arguments` are $1 and so on.
  std::optional<std::string> Run(std::string_view script, const std::vector<ShellWord>& arguments = {});

  void Set(const std::string& name, const std::string& value) { variables_[name] = {.text = value}; }

  // Each says whether it has happened since the last call.
  bool TakeLimitReached();
  bool TakeSyntaxError();

 private:
  friend class ShellWalk;
  static constexpr int64_t kFuel = 32 << 20;  // Bytes that may be expanded between calls of TakeLimitReached.

  Runner runner_;
  bool repeats_;
  std::map<std::string, ShellWord, std::less<>> variables_;
  std::map<std::string, std::string, std::less<>> functions_;
  int nesting_ = 0;
  int64_t fuel_ = kFuel;
  bool limit_reached_ = false;
  bool syntax_error_ = false;
};

}  // namespace baton::audit
