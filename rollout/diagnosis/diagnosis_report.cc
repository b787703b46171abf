#include "rollout/diagnosis/diagnosis_report.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "rollout/diagnosis/causes.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

double TotalSeconds(const Diagnosis& diagnosis) {
  double total = 0;
  for (const TimePart& part : diagnosis.time) total += part.seconds;
  return total;
}

Json CauseJson(const Cause& cause) {
  return {{"cause", cause.name},
          {"summary", cause.summary},
          {"evidence", cause.evidence},
          {"advice", cause.advice},
          {"keys", cause.keys}};
}

std::string Paragraph(std::string_view label, std::string_view text) {
  constexpr size_t kWidth = 100;
  constexpr size_t kIndent = 13;
  std::string lines = absl::StrFormat("   %-9s", label);
  size_t column = kIndent - 1;
  for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
    if (column + 1 + word.size() > kWidth && column >= kIndent) {
      absl::StrAppend(&lines, "\n", std::string(kIndent - 1, ' '));
      column = kIndent - 1;
    }
    absl::StrAppend(&lines, " ", word);
    column += 1 + word.size();
  }
  return lines + "\n";
}

std::string Remedy(const Cause& cause) {
  return Paragraph("Try:", cause.advice) +
         (cause.keys.empty() ? "" : Paragraph("Keys:", absl::StrJoin(cause.keys, ", ")));
}

}  // namespace

Json DiagnosisJson(const RunSummary& summary, const Diagnosis& diagnosis) {
  Json json = {{"run", summary.folder.root.string()},
               {"state", summary.state()},
               {"step", summary.step()},
               {"trend", Name(diagnosis.trend)},
               {"summary", diagnosis.headline},
               {"findings", Json::array()},
               {"time", Json::array()},
               {"bottleneck", diagnosis.bottleneck ? CauseJson(*diagnosis.bottleneck) : Json()}};
  for (const Cause& cause : diagnosis.findings) json["findings"].push_back(CauseJson(cause));
  for (const TimePart& part : diagnosis.time) {
    json["time"].push_back(
        {{"part", part.name}, {"seconds", part.seconds}, {"share", part.seconds / TotalSeconds(diagnosis)}});
  }
  return json;
}

std::string DiagnosisText(const RunSummary& summary, const Diagnosis& diagnosis) {
  std::string text = absl::StrCat(summary.folder.root.string(), ": ", summary.state());
  if (summary.run.kind() == proto::Run::TRAIN)
    absl::StrAppend(&text, " at step ", summary.step(), " of ", TrainSteps(summary.run));
  absl::StrAppend(&text, "\n", diagnosis.headline, "\n",
                  diagnosis.findings.empty() ? "No fault shows in its metrics.\n" : "");
  int number = 0;
  for (const Cause& cause : diagnosis.findings) {
    absl::StrAppend(&text, "\n", ++number, ". ", cause.summary, " (", cause.name, ")\n",
                    Paragraph("Evidence:", cause.evidence), Remedy(cause));
  }
  if (!diagnosis.bottleneck) return EscapeForTerminal(text);
  absl::StrAppend(&text, "\n", diagnosis.bottleneck->summary, "\n");
  for (const TimePart& part : diagnosis.time) {
    const double share = part.seconds / TotalSeconds(diagnosis);
    absl::StrAppendFormat(&text, "   %-11s %9s %4s %s\n", part.name, Span(part.seconds), Percent(share),
                          std::string(std::lround(40 * share), '#'));
  }
  return EscapeForTerminal(text + Remedy(*diagnosis.bottleneck));
}

}  // namespace baton
