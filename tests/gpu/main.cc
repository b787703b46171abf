// The program in tools/gpu_check's bundle. Each part is a process of its own, so that a fault ends only that part.
//   check DEVICE kernels|golden|training|gap GOLDEN_FOLDER DENSE_FOLDER
//   check DEVICE grpo DENSE_FOLDER STEPS PROMPTS GROUP_SIZE PROMPT_TOKENS NEW_TOKENS
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/exceptions.h"
#include "base/status.h"
#include "tests/gpu/checks.h"

namespace baton {
namespace {

absl::Status RunPart(const std::vector<std::string>& words) {
  if (words.size() == 8 && words[1] == "grpo") {
    const auto number = [&](int i) { return std::stoi(words[i]); };
    return TimeGrpoSteps(words[0], words[2], {number(3), number(4), number(5), number(6), number(7)},
                         [](double sampling, double all) { absl::PrintF("%f %f\n", sampling, all); });
  }
  if (words.size() != 4) return BadInput("this program is run by the bundle of tools/gpu_check");
  const std::string& part = words[1];
  int failures = 0;
  const auto report = [&](const Figure& figure) {
    absl::PrintF("%-6s %s: %.3g (limit %g)\n", figure.passes() ? "ok" : "FAILED", figure.name, figure.value,
                 figure.limit);
    failures += figure.passes() ? 0 : 1;
  };
  CheckContext context = {.device = words[0], .golden = words[2], .report = [](const Figure&) {}};
  if (part == "kernels") context.report = report;
  RETURN_IF_ERROR(CheckCudaKernels(context));
  context.report = report;
  if (part == "golden") RETURN_IF_ERROR(CheckGoldenModel(context));
  if (part == "training") RETURN_IF_ERROR(CheckTrainingSteps(context));
  if (part == "gap") RETURN_IF_ERROR(CheckSamplerTrainerGap(context, words[3]));
  return failures == 0 ? absl::OkStatus() : absl::InternalError(absl::StrCat(failures, " checks failed"));
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return baton::ReportAndExitCode(
      baton::CatchExceptions("the check", [&] { return baton::RunPart({argv + 1, argv + argc}); }));
}
