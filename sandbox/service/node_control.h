#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/node_service.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/quota.h"

namespace baton::sandbox {

// Those who have lately asked for a report. A gateway does without a node at once only if its last report IsDrained,
// and a node may be stopped sooner after that than the gateway asks again. Thread-safe.
class Audience {
 public:
  void NoteReport(const std::string& peer, bool is_drained);
  // It gives up after a few seconds, since one of them may have gone.
  void AwaitAllKnowItIsDrained();

 private:
  absl::Mutex mutex_;
  std::map<std::string, absl::Time> unaware_ ABSL_GUARDED_BY(mutex_);  // When each last asked.
};

struct NodeControlOptions {
  std::string name;
  bool demands_gateway_key = false;
  std::filesystem::path drain_mark;  // The node is draining while this file exists.
};

// proto::NodeControl. `keys`, `tally` and `audience` must outlive it.
std::unique_ptr<grpc::Service> NewNodeControl(NodeControlOptions options, const Keys& keys, Tally& tally,
                                              Audience& audience);

}  // namespace baton::sandbox
