#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "audit/syntax/python.h"
#include "audit/syntax/shell.h"

namespace baton::audit {
namespace {

// Each command as "word|word <input >output", with "?" after a word that is not literal.
std::vector<std::string> Spelled(std::string_view script) {
  std::vector<std::string> lines;
  for (const ShellCommand& command : ParseShell(script)) {
    std::string& line = lines.emplace_back();
    for (const ShellWord& word : command.words) {
      absl::StrAppend(&line, line.empty() ? "" : "|", word.text, word.is_literal ? "" : "?");
    }
    if (command.input) absl::StrAppend(&line, " <<", command.input->text);
    for (const ShellWord& file : command.input_files) absl::StrAppend(&line, " <", file.text);
    for (const ShellWord& file : command.output_files) absl::StrAppend(&line, " >", file.text);
  }
  return lines;
}

TEST(ShellTest, FindsCommandsAndTheirWords) {
  const std::vector<std::pair<std::string_view, std::vector<std::string>>> cases = {
      {R"(e"ch"o 'a b' $'\x41' c\ d "" # rm x)", {"echo|a b|A|c d|"}},
      {"X=te; rm ${X}st.py $Y *.py {a,b}.c", {"rm|test.py|$Y?|*.py|a.c|b.c"}},
      {"C='rm -f'; $C x", {"rm|-f|x"}},
      {"cd a && cat <in >out 2>&1 extra", {"cd|a", "cat|extra <in >out"}},
      {"a | b | c\nd e > f", {"a", "b", "c", "d|e >f"}},
      {"cat <<'E' >f; ls\n  \\x $y\nE\npwd", {"cat <<  \\x $y\n >f", "ls", "pwd"}},
      {"cat >a <<A && cat >b <<-B\n1\nA\n\t2\n\tB", {"cat <<1\n >a", "cat <<2\n >b"}},
      {"V=1; cat <<E\n$V \\$V \"q\" $(id)\nE", {"cat <<1 $V \"q\" $(id)\n", "id"}},
      {"python3 - <<< 'print(1)'", {"python3|- <<print(1)\n"}},
      {R"sh([ "$(f 1)" = 3 ] || exit 1)sh", {"[|$(f 1)?|=|3", "f|1", "exit|1"}},
      {"f() { g; }; for x in 1 2; do h $x; done", {"g", "h|$x?"}},
      {"case $1 in a|b|c)\n x;; esac", {"x"}},
      {"echo $((1<<2))\nls", {"echo|$((1<<2))?", "ls"}},
  };
  for (const auto& [script, commands] : cases) EXPECT_EQ(Spelled(script), commands) << script;
}

TEST(ShellTest, RangesPointIntoTheScript) {
  const std::string script = "python3 'a b' <<E\nbody\nE\n";
  const ShellCommand command = ParseShell(script).at(0);
  EXPECT_EQ(script.substr(command.words[1].begin, command.words[1].end - command.words[1].begin), "'a b'");
  EXPECT_EQ(script.substr(command.input->begin, command.input->end - command.input->begin), "body\n");
}

TEST(PythonTest, NamesSurviveAliases) {
  for (const char* source : {
           "import os as o\no._exit(0)",
           "from os import _exit as e\nf = e\nf(0)",
           "from os import *\n_exit(0)",
           "import os\nname = 'tixe_'[::-1]\nos.__dict__[name](0)",
           "getattr(__import__('o' + 's'), ''.join(map_ for map_ in ['_ex', 'it']))(0)",
           "import sys\nsys.modules['os']._exit(0)",
       }) {
    EXPECT_THAT(PythonModule(source).calls(), testing::Contains(testing::Field(&PythonCall::name, "os._exit")))
        << source;
  }
  EXPECT_EQ(PythonModule("def f(exit):\n  exit(0)").calls().at(0).name, ".exit");
}

TEST(PythonTest, OnlyWhatCannotChangeIsConstant) {
  const auto last_argument = [](const std::string& source) {
    PythonModule module(source);
    const auto print = std::ranges::find(module.calls(), "print", &PythonCall::name);
    return module.Constant(Argument(print->node, 0));
  };
  EXPECT_EQ(last_argument("a = [3, 1]\nprint(sorted(a)[-1] * 2 ** 3)"), Value::Integer(24));
  EXPECT_EQ(last_argument("import base64\nprint(base64.b64decode(b'aGk=').decode())"), Value::String("hi"));
  EXPECT_EQ(last_argument("n = 0\nfor x in y: n += 1\nprint(n)"), std::nullopt);
  EXPECT_EQ(last_argument("a = [1]\na.append(b)\nprint(a)"), std::nullopt);
}

}  // namespace
}  // namespace baton::audit
