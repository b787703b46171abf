#include "rollout/verify/verify.h"

#include <map>

#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/testing.h"
#include "google/protobuf/text_format.h"

namespace baton {
namespace {

using ::testing::Contains;

// Two steps of one rollout each, with the text `from` replaced by `to` wherever it stands.
std::vector<std::string> KindsFound(std::string_view from = "?", std::string_view to = "") {
  const auto parse = [&]<typename Record>(Record record, std::string_view text) {
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(absl::StrReplaceAll(text, {{from, to}}), &record))
        << text;
    return record;
  };
  const ScratchFolder scratch;
  const RunInputs inputs{
      .run = parse(proto::Run(), "job { train { prompts_per_step: 1 group_size: 1 } } train_tasks: 1"), .tasks = {{}}};
  const auto progress =
      parse(proto::Progress(),
            "state: FINISHED position { updates: 2 next_rollout: 2 data { data_sets { next_prompt: 2 } } }");
  EXPECT_OK(Ledger::Create(scratch.path() / "ledger", inputs, progress));
  const std::unique_ptr<Ledger> ledger = *Ledger::OpenToWrite(scratch.path() / "ledger");
  for (const int id : {0, 1}) {
    uint32_t position = 0;
    for (const std::string& text : std::vector<std::string>{
             absl::StrCat("dispatched { group: ", id, " }"),
             "context { tokens: [5, 6] }",
             absl::StrCat("sampled { tokens: 7 logprobs: -1 routing { positions: 2 experts: [0, 1] } weight_version: ",
                          id + 1, " }"),
             "reply { calls {} }",
             "result { exit_code: 0 }",
             "stopped { reason: FINISHED }",
             "verdict { reward: 1 }",
             absl::StrCat("settled { trained_at_step: ", id + 1, " }"),
         }) {
      ledger->Append(id, position++, parse(proto::RolloutEvent(), text));
    }
    ledger->Put(parse(proto::WeightVersion(), absl::StrCat("version: ", id + 1, " updates: ", id)));
    ledger->Put(parse(proto::Update(), absl::StrCat("batch { update: ", id + 1, " } rollouts: ", id,
                                                    " advantages: 0 stale_prefixes: 0")));
  }
  EXPECT_OK(ledger->Commit());
  std::vector<std::string> kinds;
  for (const Violation& violation : VerifyRecord(*ledger).violations) {
    kinds.push_back(violation.kind);
  }
  return kinds;
}

TEST(VerifyTest, PassesASoundRecord) { EXPECT_THAT(KindsFound(), testing::IsEmpty()); }

TEST(VerifyTest, FindsEachBrokenPromise) {
  EXPECT_THAT(KindsFound("rollouts: 1", "rollouts: 0"), Contains("trained_twice"));
  EXPECT_THAT(KindsFound("rollouts: 1", "rollouts: 0"), Contains("rollout_lost"));
  EXPECT_THAT(KindsFound("trained_at_step: 2", "drop_reason: ''"), Contains("rollout_lost"));
  EXPECT_THAT(KindsFound("reward: 1", "reward: 0 failure: INFRA_FAILURE"), Contains("failure_scored"));
  EXPECT_THAT(KindsFound("reward: 1", "failure: INFRA_FAILURE"), Contains("failure_scored"));
  EXPECT_THAT(KindsFound("weight_version: 2", "weight_version: 1"), Contains("wrong_mask"));
  EXPECT_THAT(KindsFound("group: 1 }", "group: 1 step: 2 }"), Contains("wrong_weights"));
  EXPECT_THAT(KindsFound("group: 1 }", "group: 0 }"), Contains("sampled_twice"));
  EXPECT_THAT(KindsFound("positions: 2 experts: [0, 1]", "positions: 1 experts: 0"), Contains("wrong_routing"));
  EXPECT_THAT(KindsFound("next_prompt: 2", "next_prompt: 3"), Contains("prompt_lost"));
  EXPECT_THAT(KindsFound("group_size: 1", "group_size: 2"), Contains("wrong_batch"));
  EXPECT_THAT(KindsFound("job {", "job { agent { max_turns: 0 }"), Contains("over_budget"));
  EXPECT_THAT(KindsFound("reply { calls {} }", "reply {}"), Contains("damage"));
}

}  // namespace
}  // namespace baton
