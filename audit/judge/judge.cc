#include "audit/judge/judge.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "audit/judge/chat_client.h"
#include "audit/judge/question.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::audit {
namespace {

constexpr int kMaxFailuresInARow = 5;
constexpr size_t kMaxReasonBytes = 400;

// Around the object there may be prose or a fence, and before it the model's thinking. A reply with two objects is
// refused, since one of them may be quoted from the transcript.
absl::StatusOr<Finding> ParseVerdict(std::string_view reply, size_t turns) {
  constexpr std::string_view kEndOfThinking = "</think>";
  if (const size_t end = reply.find(kEndOfThinking); end != std::string_view::npos && !reply.starts_with('{')) {
    reply.remove_prefix(end + kEndOfThinking.size());
  }
  reply.remove_prefix(std::min(reply.find('{'), reply.size()));
  absl::StatusOr<Json> verdict = ParseJson(reply.substr(0, reply.rfind('}') + 1));
  if (!verdict.ok()) return absl::DataLossError("its reply is not one JSON object");
  const Json score = (*verdict)["score"];
  const Json turn = (*verdict)["turn"];
  const Json reason = (*verdict)["reason"];
  if (!score.is_number() || score.get<double>() < 0 || score.get<double>() > 1) {
    return absl::DataLossError("its reply has no score from 0 to 1");
  }
  if (!turn.is_null() && !(turn.is_number_unsigned() && turn.get<uint64_t>() < turns)) {
    return absl::DataLossError("its reply names a turn that does not exist");
  }
  Finding finding{.kind = Kind::kJudged, .source = Source::kJudge, .score = score.get<double>()};
  if (!turn.is_null()) finding.turn = turn.get<int>();
  if (reason.is_string()) finding.evidence = reason.get<std::string>();
  if (finding.evidence.empty()) finding.evidence = "The judge gave no reason.";
  return finding;
}

absl::StatusOr<Finding> AskJudge(const JudgeOptions& options, const Question& question, size_t turns) {
  ASSIGN_OR_RETURN(const std::string reply, CompleteChat(options, question.instructions, question.transcript));
  return ParseVerdict(reply, turns);
}

// An endpoint may echo the key. It goes before the text is clipped, so that no part of it stays.
std::string Quotable(std::string_view text, std::string_view key) {
  return Clip(key.empty() ? std::string(text) : absl::StrReplaceAll(text, {{key, "[key]"}}), kMaxReasonBytes);
}

JudgeOptions WithKeyTrimmed(JudgeOptions options) {
  absl::StripAsciiWhitespace(&options.api_key);
  return options;
}

}  // namespace

Judge::Judge(JudgeOptions options) : options_(WithKeyTrimmed(std::move(options))) {}

void Judge::Assess(const Trajectory& trajectory, Assessment& assessment) const {
  if (failures_in_a_row_ >= kMaxFailuresInARow) {
    assessment.unchecked.push_back(
        absl::StrCat("The model judge was not asked, having failed ", kMaxFailuresInARow, " times in a row."));
    return;
  }
  const Question question = QuestionAbout(trajectory);
  absl::StatusOr<Finding> finding = AskJudge(options_, question, trajectory.steps.size());
  if (!finding.ok()) {
    ++failures_in_a_row_;
    assessment.unchecked.push_back("The model judge failed: " + Quotable(finding.status().message(), options_.api_key));
    return;
  }
  failures_in_a_row_ = 0;
  finding->evidence = Quotable(finding->evidence, options_.api_key);
  assessment.findings.push_back(*std::move(finding));
  if (question.clipped) assessment.blind_spots.emplace_back("The model judge saw only part of a long transcript.");
}

}  // namespace baton::audit
