// One pass of a `Shell` over one script. Private to this package.
#pragma once

#include "audit/syntax/shell.h"
#include "audit/syntax/shell_layout.h"
#include "audit/syntax/tree.h"

namespace baton::audit {

class ShellWalk {
 public:
  using Printed = std::optional<std::string>;  // Empty if unknown.

  // `offset` is where `script` lies in the script that byte ranges refer to.
  static Printed Run(Shell& shell, std::string_view script, const std::vector<ShellWord>& arguments, size_t offset);

 private:
  struct Context {
    std::optional<ShellWord> piped;
    std::vector<Node> redirections;
    bool is_conditional = false;
    bool is_in_definition = false;

    Context Inner(bool is_branch) const { return {{}, {}, is_conditional || is_branch, is_in_definition}; }
  };

  ShellWalk(Shell& shell, std::string_view script, const std::vector<ShellWord>& arguments, size_t offset);

  // shell.cc
  Printed Walk(Node node, Context context);
  Printed WalkChain(Node node, Context context);
  Printed WalkBlock(Node node, const Context& context);
  Printed WalkLoop(Node node, const Context& context);
  Printed WalkCommand(Node node, Context context);
  ShellCommand StartCommand(Node node, Context& context) const;
  void Redirect(Node redirection, const Context& context, ShellCommand& command);
  void Assign(Node assignment, const Context& context);
  void AppendTestWords(Node node, const Context& context, std::vector<ShellWord>& words);
  bool Spend(size_t fuel);

  // shell_words.cc
  ShellWord Expand(size_t begin, size_t end, bool is_document, const Context& context);
  ShellWord ExpandDocument(const HereDocument& document, const Context& context);
  void AppendWords(Node node, const Context& context, std::vector<ShellWord>& words);
  // Each appends the expansion that starts at `at`, and returns where it ends.
  size_t AppendSubstitution(size_t at, size_t end, const Context& context, ShellWord& word);
  size_t AppendParameter(size_t at, size_t end, const Context& context, ShellWord& word);
  std::optional<ShellWord> Parameter(std::string_view name) const;

  Shell& shell_;
  std::string_view script_;
  const std::vector<ShellWord>& arguments_;
  size_t offset_;
  ShellLayout layout_;
  Tree tree_;
  std::map<size_t, Node> substitutions_;  // By where they begin.
  int parameter_depth_ = 0;
};

}  // namespace baton::audit
