// What one gateway knows of the nodes. All of it comes from their reports, and none is stored.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/sandbox_cluster.pb.h"
#include "sandbox/gateway/placement.h"
#include "sandbox/service/projects.h"

namespace grpc {
class Channel;
}

namespace baton::gateway {

inline constexpr absl::Duration kPollInterval = absl::Milliseconds(500);

struct Route {
  std::string node;
  std::shared_ptr<grpc::Channel> channel;
  std::stop_token lost;
  sandbox::Limits limits;   // The node's own, on one sandbox's memory and disk.
  bool is_drained = false;  // By its last report it has no sandbox and takes none.
};

absl::Status NodeIsLost(const std::string& node);

// A node that fails to report is silent, and after `patience` of that it is lost, until it reports again. One that
// was drained is lost as soon as it hangs up. Nodes are added by their address, and found by the name that they report.
// It keeps `placement` up to date. Thread-safe.
class NodeTable {
 public:
  NodeTable(Placement& placement, absl::Duration patience) : placement_(placement), patience_(patience) {}

  void Add(const std::string& address);
  // Every address that was to be found at `began` has been added.
  void NoteSearch(absl::Time began);
  // Whether it was removed.
  bool RemoveIfLost(const std::string& address);

  void NoteReport(const std::string& address, proto::NodeReport report, std::shared_ptr<grpc::Channel> channel,
                  absl::Time asked_at);
  // `channel` is null if there is no connection.
  void NoteSilence(const std::string& address, const absl::Status& cause, std::shared_ptr<grpc::Channel> channel);
  // Call it often.
  void GiveUpSilentNodes();

  // Waits, until `deadline` at most, for a search and for a first attempt at every address.
  void AwaitSearch(absl::Time deadline);
  // Waits, for two intervals at most, until every node that is not silent has been asked anew.
  void AwaitReports();

  // NotFound if it is lost or there is no such node. Unavailable if it cannot be reached for now. A name that is
  // unknown may be that of a node that has just joined, so then it waits for a search.
  absl::StatusOr<Route> Find(const std::string& node);

  struct Roll {
    std::vector<Route> answering;
    std::vector<Route> silent;  // Their channels may be null.
    std::vector<std::string> lost;
    std::vector<std::string> nameless;  // The addresses that have never answered.
  };
  // Without the drained nodes that are silent or lost.
  Roll CallRoll();

  struct Count {
    int64_t sandboxes = 0;
    absl::Time asked_at;
  };
  // Of a project, by the name of each node that is not lost.
  std::map<std::string, Count> Counts(const std::string& project);

  // With the sandboxes of one project, or of all.
  proto::ListNodesReply Describe(const std::optional<std::string>& project);

 private:
  struct Entry {
    bool is_lost() const { return lost.stop_requested(); }
    Route ToRoute() const;

    proto::NodeReport report;  // Without a name until it has answered, and once another address has taken that.
    std::shared_ptr<grpc::Channel> channel;
    absl::Time asked_at = absl::InfinitePast();  // For `report`.
    bool was_tried = false;
    bool is_alias = false;  // Another address leads to the same process.
    std::optional<absl::Time> silent_since;
    std::string problem;
    std::stop_source lost;
  };

  void DropName(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FallSilent(const std::string& address, Entry& entry, std::string problem) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Placement& placement_;
  const absl::Duration patience_;

  absl::Mutex mutex_;
  std::map<std::string, Entry> by_address_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry*> by_name_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::stop_source> superseded_ ABSL_GUARDED_BY(mutex_);  // Of calls to where a node no longer is.
  absl::Time searched_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace baton::gateway
