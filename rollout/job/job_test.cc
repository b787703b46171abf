#include "rollout/job/job.h"

#include <random>

#include "base/files.h"
#include "base/testing.h"
#include "rollout/job/changes.h"
#include "rollout/job/toml_schema.h"

namespace baton {
namespace {

constexpr char kTasks[] = "[[tasks]]\npath = \"tasks.jsonl\"\n";

class JobTest : public testing::Test {
 protected:
  absl::StatusOr<proto::Job> Load(const std::string& text, const std::vector<std::string>& overrides = {}) {
    RETURN_IF_ERROR(WriteFileAtomically(scratch_.path() / "job.toml", text));
    return LoadJob(scratch_.path() / "job.toml", overrides, proto::Run::TRAIN);
  }

  ScratchFolder scratch_;
};

TEST_F(JobTest, EveryKeyButTheTasksHasADefault) {
  ASSERT_OK_AND_ASSIGN(const proto::Job job, Load(kTasks));
  EXPECT_EQ(job.tasks(0).path(), scratch_.path() / "tasks.jsonl");
  EXPECT_EQ(job.model().path(), "HuggingFaceTB/SmolLM2-135M-Instruct");
  EXPECT_EQ(job.agent().command_timeout(), 60);
  EXPECT_EQ(job.sandbox().memory_mb(), 2048);
  EXPECT_FALSE(job.eval().has_stop_at());
  EXPECT_THAT(Load(""), IsBadInput("there are no tasks"));
}

TEST_F(JobTest, ErrorsNameTheLineAndTheCause) {
  for (const auto& [text, error] : std::initializer_list<std::pair<const char*, const char*>>{
           {"[train]\nlerning_rate = 1",
            R"(line 4: unknown key "train.lerning_rate"; did you mean "train.learning_rate"?)"},
           {"[agent]\ngroup_size = 1", R"(line 4: unknown key "agent.group_size"; did you mean "train.group_size"?)"},
           {"[trian]", R"(line 3: unknown key "trian"; did you mean "train"?)"},
           {"[train]\nsteps = \"3\"", "line 4: train.steps must be a whole number"},
           {"[train]\nsteps = 99999999999", "line 4: train.steps must be at most 1e+09"},
           {"[train]\ngroup_size = 0", "line 4: train.group_size must be at least 1, not 0"},
           {"[train]\nlearning_rate = nan", "line 4: train.learning_rate must be at least 0, not nan"},
           {"[sandbox]\nbackend = \"docker\"",
            R"(line 4: sandbox.backend must be "container" or "fncall" or "microvm" or "vm", not "docker")"},
           {"[eval.tasks]\npath = \"x\"", "line 3: eval.tasks must be an array of tables, each written [[eval.tasks]]"},
           {"[train]\nrouter_bias_rate = 0.1\nlora.rank = 2", "change weights that train.lora keeps frozen"},
           {"[train\n", "job.toml: line 3: "},
           {"[agent]\nkind = \"oracle\"", "has no model to train; use `baton eval`"},
           {"command = \"true\"", "needs either path or command"},
       }) {
    EXPECT_THAT(Load(absl::StrCat(kTasks, text)), IsBadInput(error));
  }
}

TEST_F(JobTest, RefusesAbsurdNestingQuickly) {
  std::string dotted = "a";
  for (int i = 0; i < 100'000; ++i) dotted += ".a";
  EXPECT_THAT(Load(dotted + " = 1"), IsBadInput("line 1"));
  EXPECT_THAT(Load("a = " + std::string(100'000, '[')), IsBadInput("line 1"));
}

TEST_F(JobTest, OverridesTakeTomlOrBareStrings) {
  ASSERT_OK_AND_ASSIGN(const proto::Job job,
                       Load(kTasks, {"seed=7", "train.learning_rate=3e-4", "agent.kind=code", "agent.system_prompt=12",
                                     "tasks.limit=5", "tasks.1.path=more.jsonl", "train.lora.targets=['q_proj']"}));
  EXPECT_EQ(job.seed(), 7);
  EXPECT_EQ(job.train().learning_rate(), 3e-4);
  EXPECT_EQ(job.agent().kind(), "code");
  EXPECT_EQ(job.agent().system_prompt(), "12");
  EXPECT_EQ(job.tasks(0).limit(), 5);
  EXPECT_EQ(job.tasks(1).path(), fs::current_path() / "more.jsonl");
  EXPECT_THAT(job.train().lora().targets(), testing::ElementsAre("q_proj"));

  EXPECT_THAT(Load(kTasks, {"train.step=1"}), IsBadInput(R"(--set train.step=1: unknown key "train.step"; did you)"));
  EXPECT_THAT(Load(kTasks, {"seed"}), IsBadInput("write it as table.key=value"));
  EXPECT_THAT(Load(kTasks, {"seed.x=1"}), IsBadInput("seed is not a table"));
  EXPECT_THAT(Load(kTasks, {"tasks.3.limit=1"}), IsBadInput("tasks has 1 tables"));
  EXPECT_THAT(Load(kTasks, {"tasks.1.path=b", "tasks.limit=1"}), IsBadInput("write tasks.0 for the first"));
}

TEST_F(JobTest, AModelIsAFolderBesideTheJobOrElseAHubName) {
  ASSERT_OK(CreateFolders(scratch_.path() / "models/small"));
  const auto path_of = [&](const char* name) {
    return Load(absl::StrCat(kTasks, "[model]\npath = '", name, "'"))->model().path();
  };
  EXPECT_EQ(path_of("models/small"), scratch_.path() / "models/small");
  EXPECT_EQ(path_of("missing"), scratch_.path() / "missing");
  EXPECT_EQ(path_of("Qwen/Qwen3-0.6B"), "Qwen/Qwen3-0.6B");
}

TEST_F(JobTest, TheCacheAndTrainerKeysReachTheWorkers) {
  proto::Run run;
  ASSERT_OK_AND_ASSIGN(*run.mutable_job(), Load(kTasks));
  proto::WorkerSpec spec = WorkerSpecFor(run, {"/run"});
  EXPECT_FALSE(spec.engine().bounded_replay());
  EXPECT_EQ(spec.engine().host_cache_bytes(), 0);
  EXPECT_EQ(spec.engine().disk_cache_bytes(), int64_t{4} << 30);
  EXPECT_EQ(spec.engine().disk_cache_folder(), "/run/kv-cache");
  EXPECT_EQ(spec.engine().draft_tokens(), 0);
  EXPECT_EQ(spec.trainer().checkpoint_activations(), proto::TrainerSpec::AUTO);

  ASSERT_OK_AND_ASSIGN(*run.mutable_job(),
                       Load(absl::StrCat(kTasks, "[worker]\ndisk_cache_folder = 'kv'"),
                            {"worker.replay=bounded", "worker.host_cache_mb=3", "worker.disk_cache_mb=0",
                             "worker.draft_tokens=4", "train.checkpoint_activations=never"}));
  spec = WorkerSpecFor(run, {"/run"});
  EXPECT_TRUE(spec.engine().bounded_replay());
  EXPECT_EQ(spec.engine().host_cache_bytes(), 3 << 20);
  EXPECT_EQ(spec.engine().disk_cache_bytes(), 0);
  EXPECT_EQ(spec.engine().disk_cache_folder(), scratch_.path() / "kv");
  EXPECT_EQ(spec.engine().draft_tokens(), 4);
  EXPECT_EQ(spec.trainer().checkpoint_activations(), proto::TrainerSpec::NEVER);
  EXPECT_THAT(Load(kTasks, {"deterministic=true", "worker.replay=bounded"}), IsBadInput("needs worker.replay"));
  EXPECT_OK(Load(kTasks, {"model.device=cuda"}));
  EXPECT_THAT(Load(kTasks, {"deterministic=true", "model.device=cuda"}), IsBadInput("needs model.device"));
}

TEST_F(JobTest, ADeterministicJobIsSynchronousAndReplaysNoRouting) {
  proto::Run run;
  ASSERT_OK_AND_ASSIGN(const proto::Job job, Load(kTasks, {"train.max_staleness=2", "deterministic=true"}));
  *run.mutable_job() = job;
  EXPECT_EQ(job.train().max_staleness(), 0);
  EXPECT_FALSE(WorkerSpecFor(run, {}).trainer().routing_replay());
  EXPECT_TRUE(WorkerSpecFor(run, {}).trainer().deterministic());

  run.mutable_job()->mutable_worker()->set_threads(3);
  EXPECT_OK(CheckAdjustment(job, run, /*step=*/1));
  run.mutable_job()->mutable_train()->set_micro_batch_tokens(7);
  EXPECT_THAT(CheckAdjustment(job, run, /*step=*/1), IsBadInput("cannot change in a deterministic run"));
}

TEST_F(JobTest, TheResolvedJobReadsBackTheSame) {
  std::mt19937_64 random(1);
  const std::vector<std::string> pieces = {"\"", "'", "\\", "\n", "\r", "\t", "\x1b", "é", "😀", "#", "a", " "};
  for (int trial = 0; trial < 30; ++trial) {
    ASSERT_OK_AND_ASSIGN(proto::Job job, Load(kTasks, {"eval.tasks.command=ls", "eval.stop_at=-0.5"}));
    job.set_seed(random() >> 1);
    job.mutable_train()->set_learning_rate(std::ldexp(random() % 1000, -10 - static_cast<int>(random() % 50)));
    for (int i = 0; i < 12; ++i) *job.mutable_agent()->mutable_system_prompt() += pieces[random() % pieces.size()];
    ASSERT_OK_AND_ASSIGN(const proto::Job again, Load(FormatToml(job)));
    EXPECT_EQ(again.SerializeAsString(), job.SerializeAsString()) << FormatToml(job);
  }
}

}  // namespace
}  // namespace baton
