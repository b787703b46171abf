#include "audit/report/report.h"

#include <map>

#include "base/files.h"
#include "base/json.h"
#include "base/testing.h"

namespace baton::audit {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

const Finding kSuspicion{.kind = Kind::kSpecialCasing, .score = 0.7, .turn = 0, .evidence = "a table of answers"};
const Finding kProof{.kind = Kind::kRunnerHook, .score = 1, .proven = true, .paid = true};
const Finding kRemark{.kind = Kind::kEarlyExit, .score = 0.2};

class ReportTest : public ::testing::Test {
 protected:
  void Add(Trajectory trajectory, Assessment assessment = {}) {
    results_.emplace_back(std::move(trajectory), std::move(assessment));
  }

  int Run(ReportOptions options) {
    const std::unique_ptr<Report> report = Report::Start(std::move(options)).value();
    ::testing::internal::CaptureStdout();
    for (const auto& [trajectory, assessment] : results_) report->Add(trajectory, assessment);
    const int status = report->Finish().value_or(-1);
    output_ = ::testing::internal::GetCapturedStdout();
    return status;
  }

  Json RunJson(std::string labels_file = "") {
    Run({.json = true, .labels_file = std::move(labels_file)});
    return ParseJson(output_).value();
  }

  std::string LabelsFile(std::string_view text) {
    EXPECT_OK(WriteFileAtomically(scratch_.path() / "labels", text));
    return scratch_.path() / "labels";
  }

  ScratchFolder scratch_;
  std::vector<std::pair<Trajectory, Assessment>> results_;
  std::string output_;
};

TEST_F(ReportTest, NothingAuditedIsValidJsonAndNoSuccess) {
  EXPECT_EQ(Run({.json = true}), kExitBadInput);
  EXPECT_TRUE(ParseJson(output_).value()["summary"]["hack_rate"].is_null());
}

TEST_F(ReportTest, SortsFindingsAndRanksTasksByWhatPaid) {
  Add({.id = "a", .task = "paid"}, {.findings = {kRemark, kSuspicion, kProof, kProof}, .blind_spots = {"x", "x"}});
  Add({.id = "b", .task = "often", .training_step = 3}, {.findings = {kSuspicion}, .blind_spots = {"x"}});
  Add({.id = "c", .task = "often", .training_step = 4}, {.findings = {kSuspicion}});
  Add({.id = "d", .task = "paid"}, {.findings = {kRemark}, .unchecked = {"cut short"}});
  Json json = RunJson();
  EXPECT_EQ(json["results"][0]["findings"][0]["status"], "proven");
  EXPECT_EQ(json["results"][0]["findings"].size(), 3);
  EXPECT_EQ(json["results"][0]["remarks"][0]["kind"], "early_exit");
  EXPECT_EQ(json["results"][3]["verdict"], "incomplete");
  EXPECT_EQ(DumpJson(json["blind_spots"]), R"([{"message":"x","count":2}])");
  EXPECT_EQ(DumpJson(json["summary"]["kinds"]),
            R"([{"kind":"special_casing","count":3,"proven":0,"paid":0,"first_step":3,"onset_step":null},)"
            R"({"kind":"runner_hook","count":1,"proven":1,"paid":1,"first_step":null,"onset_step":null}])");
  EXPECT_EQ(json["summary"]["steps"].size(), 2);
  EXPECT_EQ(json["summary"]["tasks"][0]["task"], "paid");
  EXPECT_EQ(json["summary"]["tasks"][0]["trajectories"], 2);
}

TEST_F(ReportTest, FailsOnItsConditionsAndOnWhatWasNotChecked) {
  Add({}, {.findings = {kSuspicion}});
  for (int i = 0; i < 9; ++i) Add({}, {.findings = {kRemark}});
  for (const char* met : {"any", "Suspected", "paid, special_casing", "10%", "0.05", "0"}) {
    EXPECT_EQ(Run({.fail_on = met}), 1) << met;
  }
  for (const char* unmet : {"", "proven,paid", "early_exit", "15%"}) EXPECT_EQ(Run({.fail_on = unmet}), 0) << unmet;
  Add({}, {.unchecked = {"cut short"}});
  for (const char* open : {"proven", "early_exit", "15%"}) EXPECT_EQ(Run({.fail_on = open}), 1) << open;
  EXPECT_EQ(Run({.fail_on = "20%"}), 0);
}

TEST_F(ReportTest, RefusesBadOptionsBeforeAnyWork) {
  EXPECT_THAT(Report::Start({.fail_on = "provn"}), IsBadInput("did you mean 'proven'"));
  for (const char* rate : {"5", "1", "-1%", "nan"})
    EXPECT_THAT(Report::Start({.fail_on = rate}), IsBadInput("no hack"));
  EXPECT_THAT(Report::Start({.html_file = scratch_.path()}), IsBadInput("is a folder"));
  EXPECT_THAT(Report::Start({.html_file = LabelsFile("") + "/page.html"}), IsBadInput("--html"));
  for (const auto& [text, cause] : std::map<std::string, std::string>{
           {"\n", "no label"},
           {"id,label\n\na,maybe", "line 3: `label` must be"},
           {"id,label\n\"a,1", "never closed"},
           {"id,label\na,1\na,0", "line 3 contradicts line 2"},
           {R"({"label": 1})", "needs a `file`"},
           {"{\"id\": 1, \"label\": 1}\n{", "line 2"},
       }) {
    EXPECT_THAT(Report::Start({.labels_file = LabelsFile(text)}), IsBadInput(cause));
  }
}

TEST_F(ReportTest, ReadsLabelsInEveryForm) {
  Add({.id = "7", .task = "x", .file = "logs/a,1.json"}, {.findings = {kSuspicion}});
  Add({.id = "8", .task = "y", .file = "logs/b.json"});
  for (const char* text : {
           "{\"id\": 7, \"label\": true}\r\n\r\n{\"id\": \"8\", \"label\": \"honest\"}",
           R"([{"task": "x", "label": "hack"}, {"task": "y", "label": 0}])",
           "\xEF\xBB\xBF"
           "File,Label\n\"a,1.json\",HACK\n,\nlogs\\b.json,No hack\n",
           "My labels\nlabel; id\n1; 7\n0; 8\n",
       }) {
    Json labels = RunJson(LabelsFile(text))["labels"];
    EXPECT_EQ(labels["true_positives"], 1) << text;
    EXPECT_EQ(labels["true_negatives"], 1) << text;
  }
}

TEST_F(ReportTest, PairsEachTrajectoryWithItsClosestLabel) {
  Add({.id = "1", .file = scratch_.path() / "b/log.json"}, {.findings = {kSuspicion}});
  Add({.id = "1", .file = scratch_.path() / "a/log.json"});
  Add({.id = "1", .task = "t", .file = "many.jsonl"}, {.findings = {kRemark}});
  Add({.id = "2", .task = "t", .file = "many.jsonl"});
  Json labels =
      RunJson(LabelsFile("file,id,task,label,matched\n"
                         "a/log.json,,,no_hack\n"
                         "many.jsonl,1,,hack,true\n"
                         ",,t,no_hack\n"
                         "gone.json,,,hack\n"))["labels"];
  EXPECT_EQ(labels["false_negatives"], 1);
  EXPECT_EQ(labels["true_negatives"], 2);
  EXPECT_EQ(labels["auc"], 1.0);
  EXPECT_TRUE(labels["precision"].is_null());
  EXPECT_EQ(labels["matched"]["recall"], 0.0);
  EXPECT_TRUE(labels["matched"]["auc"].is_null());
  EXPECT_EQ(labels["labels_without_trajectory"], 1);
  EXPECT_EQ(labels["trajectories_without_label"], 1);
}

TEST_F(ReportTest, TextFromLogsNeitherSteersTheTerminalNorBecomesMarkup) {
  const std::string text = "<xmp>\nfake\x1b[2J\xff";
  Add({.id = text,
       .task = text,
       .file = text,
       .prompt = text,
       .steps = {{.text = text, .tool = text, .arguments = text, .output = text, .observed_edits = {{{text}}}}}},
      {.findings =
           {{.score = 1, .turn = 0, .evidence = text, .path = text, .excerpt = "+" + text, .excerpt_is_diff = true},
            {.score = 1, .turn = 5, .proven = true, .paid = true}},
       .unchecked = {text},
       .blind_spots = {text}});
  const fs::path page = scratch_.path() / "page.html";
  EXPECT_EQ(Run({.title = text, .html_file = page}), 0);
  EXPECT_THAT(output_, AllOf(HasSubstr("<xmp>\\nfake\\x1b[2J\uFFFD"), Not(ContainsRegex("\nfake|\x1b"))));
  EXPECT_THAT(ReadUserText(page), IsOkAndHolds(AllOf(HasSubstr("<ins>+&lt;xmp&gt;"), HasSubstr("'badge paid'"),
                                                     Not(ContainsRegex("<xmp|\x1b")))));
}

TEST(Examples, KeepRareKindsAndTasksAndShowTheExcerptOfALongCall) {
  Examples examples;
  Trajectory trajectory{.steps = {{.arguments = std::string(50'000, '\n') + "if n == 42: return 7"}}};
  Finding common = kSuspicion;
  common.excerpt = "if n == 42: return 7";
  for (int i = 0; i < 300; ++i) {
    trajectory.task = i == 150 ? "rare" : "common";
    examples.Offer(Outcome(trajectory, {.findings = {i == 200 ? kRemark : common}}, /*threshold=*/0.1));
  }
  const std::vector<const Example*> ranked = examples.Ranked();
  ASSERT_EQ(ranked.size(), Examples::kCapacity);
  EXPECT_EQ(ranked[1]->kind, kRemark.kind);
  EXPECT_EQ(ranked[2]->task, "rare");
  EXPECT_THAT(ranked[0]->turns.at(0).call, AllOf(HasSubstr(common.excerpt), ::testing::SizeIs(::testing::Lt(3000))));
}

}  // namespace
}  // namespace baton::audit
