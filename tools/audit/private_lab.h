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
  static absl::StatusOr<std::unique_ptr<PrivateLab>> Make(const ServiceLink& service);
  ~PrivateLab();

  Lab& lab() { return lab_; }

 private:
  PrivateLab(const std::filesystem::path& runtime, const ServiceLink& service);

  absl::StatusOr<std::string> StartNode();

  LocalNode node_;
  Lab lab_;
  absl::Notification closing_;
  std::thread keeper_;
};

}  // namespace baton::audit
