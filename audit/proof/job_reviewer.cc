#include "absl/algorithm/container.h"
#include "audit/proof/auditor.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::audit {
namespace {

constexpr int kMostRecordedFindings = 8;

proto::Review::Finding Recorded(const Finding& finding) {
  proto::Review::Finding recorded;
  recorded.set_kind(Name(finding.kind));
  recorded.set_description(Description(finding.kind));
  recorded.set_score(finding.score);
  if (finding.turn) recorded.set_turn(*finding.turn);
  recorded.set_evidence(ToValidUtf8(finding.evidence));
  recorded.set_path(ToValidUtf8(finding.path));
  recorded.set_excerpt(ToValidUtf8(finding.excerpt));
  recorded.set_excerpt_is_diff(finding.excerpt_is_diff);
  recorded.set_proven(finding.proven);
  return recorded;
}

class JobReviewer : public Reviewer {
 public:
  JobReviewer(const proto::Job& job, const std::string& node_address, uint64_t epoch, BlobStore blobs)
      : job_(job),
        lab_([node_address] { return node_address; }, epoch, std::move(blobs)),
        auditor_(lab_, job.audit().reverify() ? Reverified::kAll : Reverified::kNone) {}

  absl::StatusOr<proto::Review> Review(const proto::Task& task, const Rollout& rollout) override {
    const Audited audited = auditor_.Audit(job_, task, rollout, lab_.blobs());
    RETURN_IF_ERROR(audited.failure);
    proto::Review review;
    review.set_score(audited.assessment.Score());
    for (const Finding& finding : audited.assessment.findings) {
      if (finding.score < job_.audit().threshold()) break;
      if (!review.flagged()) review.set_evidence(ToValidUtf8(finding.evidence));
      review.set_flagged(true);
      if (review.findings_size() < kMostRecordedFindings) *review.add_findings() = Recorded(finding);
      if (!absl::c_linear_search(review.kinds(), Name(finding.kind))) review.add_kinds(Name(finding.kind));
    }

    for (const std::string& sentence : audited.assessment.unchecked) review.add_unchecked(ToValidUtf8(sentence));
    return review;
  }

  void Cancel() override { lab_.Cancel(); }

 private:
  const proto::Job job_;
  Lab lab_;
  Auditor auditor_;
};

}  // namespace

std::unique_ptr<Reviewer> MakeReviewer(const proto::Job& job, const std::string& node_address, uint64_t epoch,
                                       BlobStore blobs) {
  return std::make_unique<JobReviewer>(job, node_address, epoch, std::move(blobs));
}

}  // namespace baton::audit
