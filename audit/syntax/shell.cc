#include "audit/syntax/shell.h"

#include <algorithm>
#include <utility>

#include "audit/syntax/shell_walk.h"

namespace baton::audit {
namespace {

constexpr int kMaxShellNesting = 8;
constexpr size_t kMaxLoopTurns = 32;
constexpr size_t kFuelPerCommand = 1024;
constexpr size_t kFuelPerParsedByte = 8;

void AppendPrinted(ShellWalk::Printed& all, const ShellWalk::Printed& more) {
  if (!more) all.reset();
  if (all) *all += *more;
}

ShellWord WordOfPrinted(ShellWalk::Printed printed) {
  if (!printed) return {.is_literal = false};
  return {.text = *std::move(printed)};
}

bool IsRedirection(Node node) { return node.Is({"file_redirect", "herestring_redirect"}); }

}  // namespace

ShellWalk::ShellWalk(Shell& shell, std::string_view script, const std::vector<ShellWord>& arguments, size_t offset)
    : shell_(shell),
      script_(script),
      arguments_(arguments),
      offset_(offset),
      layout_(LayOutShell(script)),
      tree_(Language::kBash, std::move(layout_.script)) {
  shell_.limit_reached_ |= !tree_.is_complete();
  shell_.syntax_error_ |= tree_.has_errors();
  for (const Node node : tree_.root().subtree()) {
    if (!node.Is({"command_substitution", "process_substitution"})) continue;
    // Within double quotes, the grammar counts the spaces before a substitution as part of it.
    substitutions_[node.begin() + node.text().find_first_of("$`<>")] = node;
  }
}

ShellWalk::Printed ShellWalk::Run(Shell& shell, std::string_view script, const std::vector<ShellWord>& arguments,
                                  size_t offset) {
  shell.fuel_ -= kFuelPerCommand + script.size() * kFuelPerParsedByte;
  if (shell.nesting_ == kMaxShellNesting || shell.fuel_ < 0) {
    shell.limit_reached_ = true;
    return std::nullopt;
  }
  ++shell.nesting_;
  ShellWalk walk(shell, script, arguments, offset);
  Printed printed = walk.Walk(walk.tree_.root(), {});
  --shell.nesting_;
  return printed;
}

bool ShellWalk::Spend(size_t fuel) {
  shell_.fuel_ -= fuel;
  shell_.limit_reached_ |= shell_.fuel_ < 0;
  return shell_.fuel_ >= 0;
}

ShellWalk::Printed ShellWalk::Walk(Node node, Context context) {
  if (!Spend(kFuelPerCommand / 8)) return std::nullopt;
  if (node.Is({"command", "declaration_command", "unset_command", "test_command"})) {
    return WalkCommand(node, std::move(context));
  }
  if (node.Is({"list", "pipeline", "negated_command"})) return WalkChain(node, std::move(context));
  if (node.Is("redirected_statement")) {
    for (const Node child : node.children()) {
      if (IsRedirection(child)) context.redirections.push_back(child);
    }
    if (const Node body = node.Field("body")) return Walk(body, std::move(context));
    return WalkCommand(node, std::move(context));
  }
  if (node.Is("variable_assignment")) {
    Assign(node, context);
    return "";
  }
  if (node.Is("function_definition")) {
    const Node body = node.Field("body");
    shell_.functions_[std::string(node.Field("name").text())] = script_.substr(body.begin(), body.text().size());
    Walk(body, {.is_in_definition = true});
    return "";
  }
  Printed printed = node.Is("for_statement") ? WalkLoop(node, context) : WalkBlock(node, context);
  if (context.redirections.empty()) return printed;
  context.piped = WordOfPrinted(std::move(printed));
  ShellCommand command = StartCommand(node, context);
  command.begin = offset_ + context.redirections.front().begin();
  for (const Node redirection : context.redirections) Redirect(redirection, context, command);
  return shell_.runner_(command);
}

// The grammar hangs the redirections of a chain's last command on the whole chain.
ShellWalk::Printed ShellWalk::WalkChain(Node node, Context context) {
  Printed printed = "";
  for (const Node child : node.children()) {
    const bool is_first = child == node.Child(0);
    Context inner = context.Inner(node.Is("list") && !is_first);
    if (is_first) {
      inner.piped = std::exchange(context.piped, std::nullopt);
    } else if (node.Is("pipeline")) {
      inner.piped = WordOfPrinted(std::exchange(printed, ""));
    }
    if (!child.next()) inner.redirections = std::exchange(context.redirections, {});
    AppendPrinted(printed, Walk(child, std::move(inner)));
  }
  return printed;
}

ShellWalk::Printed ShellWalk::WalkBlock(Node node, const Context& context) {
  const bool branches = node.Is({"if_statement", "case_statement", "while_statement", "c_style_for_statement"});
  Printed printed = "";
  for (const Node child : node.children()) {
    Context inner = context.Inner(branches && child.field() != "condition");
    if (child == node.Child(0)) inner.piped = context.piped;
    AppendPrinted(printed, Walk(child, std::move(inner)));
  }
  return branches ? std::nullopt : printed;
}

ShellWalk::Printed ShellWalk::WalkLoop(Node node, const Context& context) {
  std::vector<ShellWord> values;
  for (const Node child : node.children()) {
    if (child.field() == "value") AppendWords(child, context, values);
  }
  const std::string variable(node.Field("variable").text());
  if (!shell_.repeats_ || values.empty() || values.size() > kMaxLoopTurns) {
    shell_.variables_.erase(variable);
    Walk(node.Field("body"), context.Inner(true));
    return std::nullopt;
  }
  Printed printed = "";
  for (ShellWord& value : values) {
    shell_.variables_[variable] = std::move(value);
    AppendPrinted(printed, Walk(node.Field("body"), context.Inner(true)));
  }
  return printed;
}

ShellCommand ShellWalk::StartCommand(Node node, Context& context) const {
  const size_t end = context.redirections.empty() ? node.end() : context.redirections.back().end();
  return {.piped = std::exchange(context.piped, std::nullopt),
          .is_conditional = context.is_conditional,
          .is_in_definition = context.is_in_definition,
          .begin = offset_ + node.begin(),
          .end = offset_ + std::max(end, node.end())};
}

ShellWalk::Printed ShellWalk::WalkCommand(Node node, Context context) {
  if (!Spend(kFuelPerCommand)) return std::nullopt;
  ShellCommand command = StartCommand(node, context);
  if (!node.Is({"command", "redirected_statement"})) {
    const std::string_view keyword = node.text().substr(0, node.text().find_first_of(" \t\n"));
    command.words.push_back({std::string(keyword), true, command.begin, command.begin + keyword.size()});
  }
  for (const Node child : node.children()) {
    if (node.Is("test_command")) {
      AppendTestWords(child, context, command.words);
    } else if (child.Is("variable_assignment")) {
      Assign(child, context);
    } else if (child.Is("subshell")) {
      Walk(child, context.Inner(false));
    } else if (!IsRedirection(child)) {
      AppendWords(child, context, command.words);
    } else if (node.Is("command")) {
      Redirect(child, context, command);
    }
  }
  for (const Node redirection : context.redirections) Redirect(redirection, context, command);
  if (command.words.empty()) return shell_.runner_(command);
  const std::string& name = command.words[0].text;
  if (name == "read" || name == "unset") {
    for (const ShellWord& word : command.words) shell_.variables_.erase(word.text);
  }
  const auto function = shell_.functions_.find(name);
  if (!shell_.repeats_ || context.is_in_definition || function == shell_.functions_.end()) {
    return shell_.runner_(command);
  }
  // Taken out while it runs, so that recursion is followed once.
  auto definition = shell_.functions_.extract(function);
  command.piped = WordOfPrinted(Run(shell_, definition.mapped(), {command.words.begin() + 1, command.words.end()}, 0));
  shell_.functions_.insert(std::move(definition));
  command.words.clear();
  return shell_.runner_(command);
}

// The grammar drops "=" and reads the rest of a test as an expression. Its words are its leaves and what is between.
void ShellWalk::AppendTestWords(Node node, const Context& context, std::vector<ShellWord>& words) {
  if (!node.Is({"binary_expression", "unary_expression", "parenthesized_expression"})) {
    words.push_back(Expand(node.begin(), node.end(), false, context));
    return;
  }
  const Node left = node.Field("left");
  const Node right = node.Field("right");
  for (const Node child : node.children()) {
    if (child == right && left.next() == right) {
      const size_t at = offset_ + std::min(script_.find('=', left.end()), right.begin());
      words.push_back({"=", true, at, at + 1});
    }
    AppendTestWords(child, context, words);
  }
}

void ShellWalk::Redirect(Node redirection, const Context& context, ShellCommand& command) {
  const Node descriptor = redirection.Field("descriptor");
  const size_t begin = descriptor ? descriptor.end() : redirection.begin();
  const std::string_view symbol = script_.substr(begin, script_.find_first_not_of("<>&|", begin) - begin);
  const Node target = descriptor ? descriptor.next() : redirection.Child(0);
  if (!target) return;
  ShellWord word = Expand(target.begin(), target.end(), false, context);
  if (const auto document = layout_.documents.find(begin); document != layout_.documents.end()) {
    command.input = ExpandDocument(document->second, context);
  } else if (symbol == "<<<") {
    word.text += '\n';
    command.input = std::move(word);
  } else if (symbol == "<") {
    command.input_files.push_back(std::move(word));
  } else if (!symbol.ends_with('&') || !target.Is("number")) {
    if (!descriptor || descriptor.text() == "1") {
      command.standard_output = command.output_files.size();
      command.appends = symbol.ends_with(">>");
    }
    command.output_files.push_back(std::move(word));
  }
  for (Node argument = target.next(); argument; argument = argument.next()) {
    AppendWords(argument, context, command.words);
  }
}

void ShellWalk::Assign(Node assignment, const Context& context) {
  const Node name = assignment.Field("name");
  const Node value = assignment.Field("value");
  ShellWord word = Expand(value.begin(), value.end(), false, context);
  word.is_literal &= !value.Is("array");
  ShellWord& variable = shell_.variables_[std::string(name.text())];
  if (script_.substr(name.end()).starts_with("+=")) {
    variable.text += word.text;
    variable.is_literal &= word.is_literal;
  } else {
    variable = std::move(word);
  }
}

std::optional<std::string> Shell::Run(std::string_view script, const std::vector<ShellWord>& arguments) {
  return ShellWalk::Run(*this, script, arguments, 0);
}

bool Shell::TakeLimitReached() {
  fuel_ = kFuel;
  return std::exchange(limit_reached_, false);
}

bool Shell::TakeSyntaxError() { return std::exchange(syntax_error_, false); }

std::vector<ShellCommand> ParseShell(std::string_view script) {
  std::vector<ShellCommand> commands;
  const auto collect = [&](const ShellCommand& command) {
    commands.push_back(command);
    return std::optional<std::string>();
  };
  Shell(collect, /*repeats=*/false).Run(script);
  std::ranges::stable_sort(commands, {}, &ShellCommand::begin);
  return commands;
}

}  // namespace baton::audit
