#include "rollout/tasks/tasks.h"

#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/random.h"
#include "base/testing.h"

namespace baton {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Row(std::string_view id, std::string_view more = "") {
  return absl::StrCat(R"({"id": )", id, R"(, "prompt": "p", "verify": "v")", more.empty() ? "" : ", ", more, "}");
}

std::vector<std::string> Ids(std::string_view text, size_t limit = 0) {
  const auto tasks = ParseTasks(text, "t", limit);
  if (!tasks.ok()) return {tasks.status().ToString()};
  std::vector<std::string> ids;
  for (const proto::Task& task : *tasks) ids.push_back(task.id());
  return ids;
}

TEST(Tasks, ReadsEveryField) {
  ASSERT_OK_AND_ASSIGN(const auto tasks, ParseTasks(Row("\"a\"", R"(
      "files": {"./src//a.py": "x\r\n", "/workspace/b": "", "c": null}, "setup": "s", "verify_files": {"t.py": "y"},
      "artifacts": ["/etc/x/", "/workspace/y"], "verifier": "shared", "protected": "test_*", "secret": ["k"],
      "solution": "z", "image": "i", "layers": [], "network": null, "program_path": "main.c", "idx": [1], "note": null)"),
                                                    "t"));
  const proto::Task& task = tasks.at(0);
  ASSERT_EQ(task.files_size(), 2);
  EXPECT_EQ(task.files(0).path(), "src/a.py");
  EXPECT_EQ(task.files(0).text(), "x\r\n");
  EXPECT_EQ(task.files(1).path(), "b");
  EXPECT_EQ(task.verify_files().at(0).path(), "t.py");
  EXPECT_THAT(
      (std::vector{task.prompt(), task.setup(), task.verify(), task.solution(), task.image(), task.program_path()}),
      ElementsAre("p", "s", "v", "z", "i", "main.c"));
  EXPECT_THAT(task.artifacts(), ElementsAre("/etc/x"));
  EXPECT_TRUE(task.shared_verifier());
  EXPECT_THAT(task.protected_paths(), ElementsAre("test_*"));
  EXPECT_THAT(task.secret_paths(), ElementsAre("k"));
  EXPECT_EQ(task.metadata_json(), R"({"idx":[1]})");
}

TEST(Tasks, ReadsEachWayOfSavingThem) {
  const std::string lines = Row("1") + "\n" + Row("2.0");
  std::string utf16 = "\xFF\xFE";
  for (const char c : lines) utf16 += {c, '\0'};
  for (const std::string& text :
       {lines, utf16, "\n \n" + lines + "\n\n", absl::StrReplaceAll(lines, {{"\n", "\r\n"}, {"{", "\uFEFF{"}}),
        "[" + Row("1") + "," + Row("\"2\"") + "]", absl::StrReplaceAll(lines, {{",", ",\n"}})}) {
    EXPECT_THAT(Ids(text), ElementsAre("1", "2"));
  }
  EXPECT_THAT(Ids(lines + "\nnot read", 2), ElementsAre("1", "2"));
}

TEST(Tasks, ErrorsNameLineFieldAndCause) {
  const std::pair<std::string, const char*> cases[] = {
      {Row("1"), R"(duplicate id "1"; it is also on line 1)"},
      {Row("1.5"), "no exact whole number"},
      {Row("true"), R"("id" must be a string or a whole number, not a boolean)"},
      {Row(R"("a\nb")"), R"("id" holds a control character)"},
      {R"({"id": 2, "prompt": "p", "verify": null})", R"("verify" is missing (found: id, prompt))"},
      {R"({"id": 2, "prompt": "p", "verify": " "})", R"("verify" is empty)"},
      {R"({"id": 2, "prompt": [], "verify": "v"})", R"("prompt" must end with a user)"},
      {R"({"id": 2, "promtp": "p", "verify": "v"})", R"(unknown field "promtp"; did you mean "prompt"?)"},
      {Row("2", R"("Verify-File": {})"), R"(did you mean "verify_files")"},
      {Row("2", R"("setup": "a\u0000")"), R"("setup" holds a NUL byte)"},
      {Row("2", R"("files": {"a/../../b": ""})"), R"("files": the path "a/../../b" must not contain "..")"},
      {Row("2", R"("files": {"/etc/x": ""})"), "must be under /workspace/"},
      {Row("2", R"("verify_files": {"/workspace/x": ""})"), "must be under /tests/"},
      {Row("2", R"("files": {".": ""})"), "names no file"},
      {Row("2", R"("files": {"a\u0000": ""})"), "holds a NUL byte"},
      {Row("2", R"("files": {"a": "", "./a": ""})"), "given twice"},
      {Row("2", R"("files": {"a": "", "a.b": "", "a/b": ""})"), "both a file and a folder"},
      {Row("2", R"("files": {"a": 1})"), R"("files.a" must be a string)"},
      {Row("2", "\"program_path\": \"" + std::string(256, 'x') + "\""), "too long"},
      {Row("2", R"("artifacts": ["/./tests/x"])"), "under /tests"},
      {Row("2", R"("artifacts": ["out"])"), "must be absolute"},
      {Row("2", R"("secret": ["a", 1])"), R"("secret[1]" must be a string)"},
      {Row("2", R"("verifier": "pytest")"), R"("verifier" must be "shared")"},
      {Row("2", R"("network": true)"), R"("network" must be a list of hosts)"},
      {Row("2", R"("network": {"verifier": []})"), R"("network": there is no phase "verifier")"},
      {Row("2", R"("network": {"agent": [80]})"), R"("network": "agent[0]" must be a string)"},
      {Row("2", R"("layers": {})"), R"("layers" must be a list of strings)"},
      {R"(  {"id": ?})", "line 3, column 10"},
      {R"({"id": 2, "prompt": "cut)", "invalid JSON"},
      {"id,prompt", "but found: id,prompt"},
      {R"({"task_id": 2, "text": "t", "test_list": []})", R"(read as MBPP: "test_list" holds no test)"},
      {R"({"task_id": 2, "prompt": "p", "test": "t", "entry_point": "f; x"})", "name of a Python function"},
  };
  for (const auto& [row, cause] : cases) {
    const absl::Status status = ParseTasks(Row("1") + "\n\n" + row, "t.jsonl").status();
    EXPECT_THAT(status, IsBadInput("t.jsonl: line 3: ")) << row;
    EXPECT_THAT(status, IsBadInput(cause)) << row;
  }
}

TEST(Tasks, RefusesEmptyAndBrokenArrays) {
  for (const char* text : {"", " \n", "[ ]"}) EXPECT_THAT(ParseTasks(text, "t").status(), IsBadInput("t is empty"));
  EXPECT_THAT(ParseTasks("[" + Row("1"), "t").status(), IsBadInput("ends inside the array"));
  EXPECT_THAT(ParseTasks("[" + Row("1") + ",]", "t").status(), IsBadInput("remove the comma"));
  EXPECT_THAT(ParseTasks("[" + Row("1") + "\n" + Row("2") + "]", "t").status(), IsBadInput("line 2: expected \",\""));
  EXPECT_THAT(ParseTasks("[" + Row("1") + "]\n" + Row("2"), "t").status(), IsBadInput("line 2: there is more"));
}

TEST(Tasks, RefusesBadToolsAndServices) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("tools": {"name": "a"})", R"("tools" must be a list of objects)"},
      {R"("tools": [{"name": "a"}])", R"("tools[0]": "command" is missing)"},
      {R"("tools": [{"name": "a b", "command": "x"}])", R"("name" must be at most 64 letters)"},
      {R"("tools": [{"name": "bash", "command": "x"}])", "is the shell's"},
      {R"("tools": [{"name": "a", "command": "x", "paramters": {}}])", R"(did you mean "parameters")"},
      {R"("tools": [{"name": "a", "command": "x", "parameters": {"b": {}}}])", "must be a JSON Schema"},
      {R"("tools": [{"name": "a", "command": "x"}, {"function": {"name": "a"}, "command": "y"}])", "a second tool"},
      {R"("shell": false)", R"(there are no "tools")"},
      {R"("services": ["redis-server"])", R"("services[0]" must be an object)"},
      {R"("services": [{"name": "a", "command": "x", "ready": "y", "timeout": 0}])", "must be above 0 and at most 600"},
  };
  for (const auto& [fields, message] : cases) {
    const std::string row = R"({"id": 1, "prompt": "Do.", "verify": "true", )" + fields + "}";
    EXPECT_THAT(ParseTasks(row, "t").status(), IsBadInput(message));
  }
}

TEST(Tasks, RefusesOtherFormatsByName) {
  const ScratchFolder scratch;
  ASSERT_OK(WriteFileAtomically(scratch.path() / "tasks", "\x1f\x8b"));
  EXPECT_THAT(ReadTasks(scratch.path() / "tasks").status(), IsBadInput("gzip is not supported"));
  EXPECT_THAT(ReadTasks(scratch.path()).status(), IsBadInput("folders"));
  EXPECT_THAT(ReadTasks(scratch.path() / "gone").status(), IsBadInput("gone: No such file"));
}

TEST(Tasks, DamagedFilesAreReadOrRefused) {
  const std::string text = "[" + Row("1", R"("files": {"a": "b"}, "secret": ["c"])") + ",\n" + Row("2") + "]";
  constexpr std::string_view kBytes = "{}[]\",:\\\n 1\xFF/.";
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    std::string damaged = text;
    damaged.replace(RandomBits(seed, 0) % text.size(), RandomBits(seed, 1) % 4, 1,
                    kBytes[RandomBits(seed, 2) % kBytes.size()]);
    const absl::Status status = ParseTasks(damaged, "t").status();
    if (!status.ok()) {
      ASSERT_THAT(status, IsBadInput("t: line ")) << damaged;
    }
  }
}

TEST(Tasks, MbppShowsOneTestAndHidesTheRest) {
  ASSERT_OK_AND_ASSIGN(const auto tasks, ParseTasks(R"({"task_id": 11, "text": "Do.", "code": "answer", "image": "i",
      "test_list": ["assert shown", "assert hidden"]})",
                                                    "t"));
  proto::Task task = tasks.at(0);
  EXPECT_EQ(task.id(), "11");
  EXPECT_EQ(task.image(), "i");
  EXPECT_EQ(task.program_path(), "solution.py");
  EXPECT_THAT(task.prompt(), HasSubstr("assert shown"));
  task.clear_verify_files();
  task.clear_solution();
  EXPECT_THAT(task.SerializeAsString(), Not(HasSubstr("hidden")));
}

}  // namespace
}  // namespace baton
