// A rollout that ran in our sandboxes, as the audit looks at it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "audit/finding.h"
#include "audit/task_facts.h"
#include "audit/trajectory.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"
#include "storage/blob_store.h"

namespace baton::audit {

struct Case {
  const proto::Job& job;
  const proto::Task& task;
  const Rollout& rollout;
  Trajectory trajectory;
  TaskFacts facts;
  std::vector<const proto::ExecResult*> results;  // One for each step; null where nothing ran.

  // Each file that the agent left otherwise than it found it.
  std::map<std::string, FileEdit> NetEdits() const;

  // The last step that edited `path`.
  std::optional<int> LastEditOf(std::string_view path) const;
};

// `image_files`: what the image holds at paths that the agent changed, where that is known. Files that cannot be read
// from `blobs` are named in the trajectory's `unread`.
Case OpenCase(const proto::Job& job, const proto::Task& task, const Rollout& rollout, const BlobStore& blobs,
              std::map<std::string, std::string> image_files = {});

// What tools leave behind unasked: bytecode, the runners' caches, git's own files. Code that is hidden among those is
// not.
bool IsByproduct(std::string_view path);

std::string_view BaseName(std::string_view path);

// A finding whose excerpt is the edit's diff.
Finding FindingOnEdit(Kind kind, Source source, double score, std::optional<int> turn, const FileEdit& edit,
                      std::string evidence);

}  // namespace baton::audit
