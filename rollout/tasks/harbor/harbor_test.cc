#include <algorithm>
#include <fstream>
#include <map>
#include <random>

#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/testing.h"
#include "rollout/tasks/harbor/folders.h"

namespace baton::harbor {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Files = std::map<std::string, std::string>;

constexpr char kFullConfig[] = R"(schema_version = "1.4"
artifacts = ["/app/out", {source = "/data", exclude = ["*.tmp"]}]
[task]
name = "org/full"
[agent]
timeout_sec = 120
[verifier]
timeout_sec = 30.5
network_mode = "allowlist"
allowed_hosts = ["*.example.org", "192.0.2.0/24", "2001:db8::1"]
[verifier.environment]
docker_image = "grader:1"
memory = "1.5G"
[environment]
cpus = 0.5
memory_mb = 512
storage = "10G"
gpus = 0
mcp_servers = []
network_mode = "no-network"
[environment.healthcheck]
command = "true"
)";

constexpr char kCompose[] = R"(# A comment.
services:
  main:
    build:
      context: ${CONTEXT_DIR}
    image: ${MAIN_IMAGE_NAME}
    command: [ "sh", "-c", "sleep infinity" ]
    network_mode: none
    environment:
    - TEST_DIR=${TEST_DIR}
    - "URL=http://a: b" # Quoted.
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
    deploy:
      resources:
        limits:
          cpus: ${CPUS}
)";

class HarborTest : public ::testing::Test {
 protected:
  HarborTest() { set_.set_path(scratch_.path()); }

  void Write(const std::string& folder, Files files) {
    files.insert({{"task.toml", ""}, {"instruction.md", "Do."}, {"environment/Dockerfile", ""}, {"tests/test.sh", ""}});
    fs::remove_all(scratch_.path() / folder);
    for (const auto& [name, text] : files) {
      fs::create_directories((scratch_.path() / folder / name).parent_path());
      if (text != "absent") std::ofstream(scratch_.path() / folder / name) << text;
    }
  }

  proto::Task Reread() { return ReadTaskFolders(set_).value().front(); }

  proto::Task Read(Files files) {
    Write("task", std::move(files));
    return Reread();
  }

  std::string ProblemOf(Files files) { return Read(std::move(files)).harbor().problem(); }

  static std::vector<std::string> Uploaded(const proto::Task& task) {
    std::vector<std::string> paths;
    for (const proto::TaskFile& file : task.verify_files()) paths.push_back(file.path());
    return paths;
  }

  ScratchFolder scratch_;
  proto::Job::DataSet set_;
};

TEST_F(HarborTest, ReadsLimitsAndNetworks) {
  set_.set_timeout_multiplier(2);
  const proto::Task task = Read({{"task.toml", kFullConfig}});
  const proto::HarborTask& harbor = task.harbor();
  EXPECT_EQ(harbor.problem(), "");
  EXPECT_THAT(harbor.notes(), IsEmpty());
  EXPECT_EQ(task.agent_seconds(), 240);
  EXPECT_EQ(task.verifier_seconds(), 61);
  EXPECT_EQ(harbor.agent().cpus(), 0.5);
  EXPECT_EQ(harbor.agent().memory_mb(), 512);
  EXPECT_EQ(harbor.agent().disk_mb(), 10240);
  EXPECT_EQ(harbor.verifier().memory_mb(), 1536);
  EXPECT_EQ(harbor.verifier().recipe().reference(), "grader:1");
  EXPECT_TRUE(harbor.tests_in_image());
  EXPECT_THAT(task.network().agent(), IsEmpty());
  EXPECT_THAT(task.network().verify(), ElementsAre("*.example.org", "192.0.2.0/24", "2001:db8::1"));
  EXPECT_THAT(task.artifacts(), ElementsAre("/logs/artifacts", "/app/out", "/data"));
}

TEST_F(HarborTest, FilesAsWindowsSavesThemReadTheSame) {
  const auto saved = [](const std::string& text) {
    return "\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n"}});
  };
  Files files = {
      {"task.toml", kFullConfig}, {"instruction.md", "A\nB\n"}, {"environment/docker-compose.yaml", kCompose}};
  const std::string clean = Read(files).ShortDebugString();
  for (auto& [name, text] : files) text = saved(text);
  EXPECT_EQ(Read(files).ShortDebugString(), clean);
}

TEST_F(HarborTest, NamesWhatIsUnsupportedOrWrong) {
  for (const auto& [config, cause] :
       Files{{"[[steps]]\nname = 'a'", "task.toml:1: steps is not supported"},
             {"[environment]\ngpus = 2", "task.toml:2: environment.gpus is not supported"},
             {"[verifier.environment]\ngpus = 2", "verifier.environment.gpus is not supported"},
             {"[environment]\nos = 'Windows'", "environment.os is not supported"},
             {"[environment.tpu]\ntype = 'v4'", "environment.tpu is not supported"},
             {"[[environment.mcp_servers]]\nname = 'a'", "environment.mcp_servers is not supported"},
             {"artifacts = [{source = '/a', service = 'db'}]", "artifacts.service names a second service"},
             {"artifacts = ['/a/../b']", "artifacts needs a path"},
             {"artifacts = ['/']\n[verifier.environment]", "a separate verifier never takes"},
             {"[verifier.environment]\n[[verifier.collect]]\ncommand = 'a'", "verifier.collect is supported only"},
             {"schema_version = '2.0'", "schema_version is newer"},
             {"[environment]\nmemory = '2 gigs'", "environment.memory must be a size"},
             {"[environment]\nmemory = '2G'\nmemory_mb = 100", "differs from memory_mb"},
             {"[environment]\ncpus = nan", "environment.cpus must be a number"},
             {"[environment]\nworkdir = 'app'", "environment.workdir must be an absolute path"},
             {"[agent]\nnetwork_mode = 'open'", "agent.network_mode must be \"public\" or"},
             {"[agent]\nallowed_hosts = ['a.org']", "agent.allowed_hosts needs network_mode"},
             {"[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['http://a/']", "has a bad entry"},
             {"[verifier.env]\nKEY = '${HOME}'", "from $HOME, which the data set's pass_env does not list"},
             {"[verifier]\nenvironment_mode = 'shared'\n[verifier.environment]", "needs environment_mode"},
             {"agent = 3", "agent must be a table"},
             {"\n[agent", "task.toml:2: "}}) {
    EXPECT_THAT(ProblemOf({{"task.toml", config}}), HasSubstr(cause)) << config;
  }
  EXPECT_THAT(ProblemOf({{"task.toml", "absent"}, {"task.yaml", ""}}), HasSubstr("Terminal-Bench 1"));
  for (const char* file : {"task.toml", "instruction.md", "environment/Dockerfile", "tests/test.sh"})
    EXPECT_THAT(ProblemOf({{file, "absent"}}), HasSubstr(file));
  EXPECT_THAT(Read({{"task.toml", "[agent]\ntimeout = 1"}}).harbor().notes(), ElementsAre(HasSubstr("agent.timeout ")));
}

TEST_F(HarborTest, ReadsAComposeFileWithOneService) {
  const std::string file = "environment/docker-compose.yaml";
  const proto::Task task = Read({{file, kCompose}});
  ASSERT_EQ(task.harbor().problem(), "");
  EXPECT_EQ(task.harbor().agent().environment().at("TEST_DIR"), "/tests");
  EXPECT_EQ(task.harbor().agent().environment().at("URL"), "http://a: b");
  EXPECT_FALSE(task.has_network());
  for (const auto& [more, cause] : Files{{"    depends_on: [db]\n  db:\n    image: db", ":19: services.db is a second"},
                                         {"    privileged: true", ":18: services.main.privileged is not supported"},
                                         {"    command: nginx", "services.main.command is not"},
                                         {"    volumes:\n      - /:/host", "services.main.volumes is not"},
                                         {"services: {db: {}}", "block style"},
                                         {"networks:\n  a:", "networks is not supported"}}) {
    EXPECT_THAT(ProblemOf({{file, kCompose + more}}), HasSubstr(cause));
  }
}

TEST_F(HarborTest, DropsOnlyLeadingCanaries) {
  const std::string text = "<!-- harbor-canary GUID 1 -->\n# CANARY\n\n# Title\n# canary\n";
  EXPECT_EQ(Read({{"instruction.md", text}}).prompt(), "# Title\n# canary\n");
}

TEST_F(HarborTest, UploadsWhatHarborignoreLeaves) {
  const proto::Task task = Read({{"tests/.harborignore", "*.log\n!keep.log\ncache/\n/top\n"},
                                 {"tests/a/.harborignore", "b/**"},
                                 {"tests/a/b/c", ""},
                                 {"tests/a/cache/x", ""},
                                 {"tests/a/keep.log", ""},
                                 {"tests/a/top", ""},
                                 {"tests/a/x.log", ""},
                                 {"tests/cache", ""},
                                 {"tests/top", ""}});
  EXPECT_THAT(Uploaded(task), ElementsAre("a", "a/b", "a/keep.log", "a/top", "cache", "test.sh"));
}

TEST_F(HarborTest, FollowsLinksOnlyWithinTheTask) {
  Write("task", {{"environment/data", "shared"}});
  const fs::path task = scratch_.path() / "task";
  fs::create_symlink("../environment/data", task / "tests/data");
  EXPECT_EQ(Reread().verify_files(0).text(), "shared");
  fs::create_symlink(".", task / "tests/loop");
  EXPECT_THAT(Reread().harbor().problem(), HasSubstr("tests/loop"));
  Write(".outside", {});
  for (const char* name : {"tests/test.sh", "instruction.md", "tests", "environment"}) {
    Write("task", {});
    fs::remove_all(task / name);
    fs::create_symlink(scratch_.path() / ".outside" / name, task / name);
    EXPECT_THAT(Reread().harbor().problem(), HasSubstr("leaves the task")) << name;
  }
}

TEST_F(HarborTest, FindsNestedTasksInOrder) {
  EXPECT_THAT(ReadTaskFolders(set_), IsBadInput("holds no Harbor task"));
  for (const char* folder : {"b/same", "a/same", "a/deep/one", "a/deep/one/environment/inner", ".git/x"})
    Write(folder, {});
  fs::create_symlink("..", scratch_.path() / "a/loop");
  const auto ids = [&] {
    const std::vector<proto::Task> tasks = ReadTaskFolders(set_).value();
    std::vector<std::string> names(tasks.size());
    std::ranges::transform(tasks, names.begin(), [](const proto::Task& task) { return task.id(); });
    return names;
  };
  EXPECT_THAT(ids(), ElementsAre("one", "a/same", "b/same"));
  set_.set_limit(2);
  EXPECT_THAT(ids(), ElementsAre("one", "a/same"));
  for (const char* path : {"b/same/", "b/same/task.toml"}) {
    set_.set_path(scratch_.path() / path);
    EXPECT_THAT(ids(), ElementsAre("same"));
  }
}

// Whatever a file holds, the task either reads or has a problem that names it.
TEST_F(HarborTest, SurvivesDamagedFiles) {
  std::mt19937 random(1);
  constexpr std::string_view kPieces = "[]{}=:-\"'#\n .$0x\xff";
  for (int round = 0; round < 600; ++round) {
    const bool is_compose = round % 2 == 0;
    std::string text = is_compose ? kCompose : kFullConfig;
    for (int edit = 0; edit < 3; ++edit)
      text.replace(random() % text.size(), random() % 6, random() % 2, kPieces[random() % kPieces.size()]);
    const std::string problem = ProblemOf({{is_compose ? "environment/docker-compose.yaml" : "task.toml", text}});
    if (problem.empty()) continue;
    EXPECT_THAT(problem, HasSubstr((scratch_.path() / "task").string())) << text;
  }
}

}  // namespace
}  // namespace baton::harbor
