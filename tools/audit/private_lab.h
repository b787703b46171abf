#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "audit/lab/lab.h"
#include "tools/launcher/local_node.h"

namespace baton::audit {

// A lab on a node of its own, which starts with the first sandbox and ends with this object.
class PrivateLab {
 public:
  // `service` is as in a job file.
  static absl::StatusOr<std::unique_ptr<PrivateLab>> Make(const std::string& service);
  ~PrivateLab();

  Lab& lab() { return lab_; }

 private:
  PrivateLab(const std::filesystem::path& runtime, const std::string& service);

  absl::StatusOr<std::string> StartNode();

  LocalNode node_;
  Lab lab_;
  absl::Notification closing_;
  std::thread keeper_;
};

}  // namespace baton::audit
