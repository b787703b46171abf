// What `baton audit` prints and writes. docs/audit-reports.md describes each form.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "audit/finding.h"
#include "audit/report/examples.h"
#include "audit/report/gate.h"
#include "audit/report/labels.h"
#include "audit/report/tally.h"
#include "audit/trajectory.h"

namespace baton::audit {

struct ReportOptions {
  std::string title;  // What was audited.
  double threshold = kDefaultThreshold;
  bool json = false;  // On standard output, in place of the summary for a terminal.
  std::string html_file;
  std::string labels_file;
  std::string fail_on;
};

// Takes an audit's results one by one, and keeps counts and a bounded number of examples. Not thread-safe.
class Report {
 public:
  // InvalidArgument for a bad threshold, bad labels, a bad `fail_on` or an unwritable `html_file`. Prints nothing.
  static absl::StatusOr<std::unique_ptr<Report>> Start(ReportOptions options);

  void Add(const Trajectory& trajectory, const Assessment& assessment);
  // A file that could not be read. This also goes to standard error at once.
  void AddError(const std::string& file, const std::string& message);
  // A file that is no log.
  void AddSkipped(const std::string& file, const std::string& reason);

  // Call once. Returns the exit status: 1 if `fail_on` is met, else 2 if a file was bad or there was no trajectory,
  // else 0.
  absl::StatusOr<int> Finish();

 private:
  Report(ReportOptions options, Gate gate, std::optional<Labels> labels);

  const ReportOptions options_;
  const Gate gate_;
  std::optional<Labels> labels_;
  Tally tally_;
  Examples examples_;
};

}  // namespace baton::audit
