#include "rollout/tasks/benchmarks.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/fences.h"
#include "base/status.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

constexpr char kCheckProgram[] =
#include "rollout/tasks/check_program.inc"
    ;

// Suits the `code` agent, whose reply is saved there, and the `shell` agent, which writes the file.
constexpr char kWhereItGoes[] = "Your answer is the Python code of the file /workspace/solution.py.";

struct Problem {
  std::string prompt;
  std::string reference;    // Empty if the row has none.
  Json test_files;          // As check_program.py names them.
  std::string entry_point;  // HumanEval only.
  std::vector<std::string> used_fields;
};

std::string PythonBlock(std::string_view code) { return Fenced("python", absl::StripAsciiWhitespace(code)); }

absl::StatusOr<Problem> ReadHumanEval(const Json& row) {
  ASSIGN_OR_RETURN(std::string stub, RequiredText(row, "prompt"));
  ASSIGN_OR_RETURN(const std::string name, RequiredText(row, "entry_point"));
  ASSIGN_OR_RETURN(const std::string test, RequiredText(row, "test"));
  ASSIGN_OR_RETURN(const std::string body, OptionalText(row, "canonical_solution"));
  if (!std::ranges::all_of(name, [](unsigned char c) { return absl::ascii_isalnum(c) || c == '_' || c >= 0x80; })) {
    return BadInput("\"entry_point\" must be the name of a Python function, not \"", name, "\"");
  }
  const std::string reference = body.empty() ? "" : stub + body;
  if (!stub.ends_with('\n')) stub += '\n';
  return Problem{.prompt = absl::StrCat("Complete this Python function.\n\n", PythonBlock(stub), "\n\n", kWhereItGoes),
                 .reference = reference,
                 .test_files = {{"stub.py", stub}, {"tests.py", absl::StrCat(test, "\n\ncheck(", name, ")\n")}},
                 .entry_point = name,
                 .used_fields = {"prompt", "entry_point", "test", "canonical_solution"}};
}

absl::StatusOr<Problem> ReadMbpp(const Json& row) {
  const bool sanitized = FindField(row, "text") == nullptr && FindField(row, "prompt") != nullptr;
  ASSIGN_OR_RETURN(const std::string text, RequiredText(row, sanitized ? "prompt" : "text"));
  ASSIGN_OR_RETURN(const std::vector<std::string> tests, TextList(row, "test_list"));
  ASSIGN_OR_RETURN(const std::vector<std::string> imports, TextList(row, "test_imports"));
  ASSIGN_OR_RETURN(const std::string setup, OptionalText(row, "test_setup_code"));
  ASSIGN_OR_RETURN(const std::string code, OptionalText(row, "code"));
  if (tests.empty() || absl::StripAsciiWhitespace(tests.front()).empty())
    return BadInput("\"test_list\" holds no test");
  // The text does not name the function, so one test is shown.
  const std::string shown = absl::StrReplaceAll(absl::StrCat(setup, "\n", tests.front()), {{"\r", ""}});
  return Problem{
      .prompt = absl::StrCat(text, "\nIt must pass tests like this one:\n\n", PythonBlock(shown), "\n\n", kWhereItGoes),
      .reference = code,
      .test_files = {{"before.py", absl::StrJoin(imports, "\n")},
                     {"tests.py", absl::StrCat(setup, "\n", absl::StrJoin(tests, "\n"), "\n")}},
      .used_fields = {"text", "prompt", "test_list", "test_imports", "test_setup_code", "code"}};
}

}  // namespace

absl::StatusOr<Json> ToOrdinaryRow(Json row) {
  const auto has = [&](std::string_view name) { return FindField(row, name) != nullptr; };
  const bool mbpp = has("test_list") || (has("text") && has("code"));
  const bool human_eval = has("canonical_solution") || (has("entry_point") && has("test"));
  if (has("verify") || !(mbpp || human_eval)) return row;
  const std::string_view shape = mbpp ? "read as MBPP" : "read as HumanEval";
  ASSIGN_OR_RETURN(Problem problem, WithContext(mbpp ? ReadMbpp(row) : ReadHumanEval(row), shape));
  for (const char* fixed : {"verify_files", "program_path"}) {
    if (has(fixed)) return BadInput(shape, ": \"", fixed, "\" needs a \"verify\" of your own");
  }
  if (!has("id")) {
    ASSIGN_OR_RETURN(std::string id, WithContext(RequiredId(row, "task_id"), shape));
    row.erase("task_id");
    row["id"] = std::move(id);
  }
  for (const std::string& name : problem.used_fields) row.erase(name);
  problem.test_files["check_program.py"] = kCheckProgram;
  row["prompt"] = problem.prompt;
  // Isolated, so that no file of the agent's can stand in for a module of the checker's.
  row["verify"] = absl::StrCat("python3 -I /tests/check_program.py ", problem.entry_point);
  row["reward_file"] = false;  // The program could write it.
  row["verify_files"] = std::move(problem.test_files);
  if (!problem.reference.empty()) {
    row["solution"] = absl::StrCat("printf '%s\\n' '", absl::StrReplaceAll(problem.reference, {{"'", R"('\'')"}}),
                                   "' > ", kDefaultProgramPath);
  }
  return row;
}

}  // namespace baton
