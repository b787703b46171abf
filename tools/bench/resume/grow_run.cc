// grow_run RUN ROLLOUTS: gives a stopped run a long past, for measuring what reads it.
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "tools/bench/resume/ledger_edits.h"

int main(int argc, char** argv) {
  int64_t rollouts = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &rollouts)) {
    return baton::ReportAndExitCode(baton::BadInput("usage: grow_run RUN ROLLOUTS"));
  }
  return baton::ReportAndExitCode(baton::AddTrainedRollouts({argv[1]}, rollouts));
}
