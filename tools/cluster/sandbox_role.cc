#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "base/status.h"
#include "tools/cluster/role_context.h"
#include "tools/cluster/service_process.h"
#include "tools/launcher/local_node.h"

namespace baton {

absl::StatusOr<int> RunSandboxRole(const RoleContext& role) {
  ASSIGN_OR_RETURN(const RunLock lock, role.submission.Enter());
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(role.folder, role.name));
  const fs::path certificate = runtime / "node.pem";
  const fs::path key = runtime / "node.key";
  RETURN_IF_ERROR(role.submission.identity().Issue(role.host, certificate, key));
  ServiceProcess node("sandbox node",
                      {"serve", "--host", IsIpAddress(role.host) ? role.host : "0.0.0.0", "--advertise", role.host,
                       "--announce", role.submission.nodes(), "--state", runtime / "state", "--tls-cert", certificate,
                       "--tls-key", key, "--gateway-key-file", role.submission.node_key()},
                      Submission::Log(role.folder, role.name + "-node"));
  const absl::Cleanup stop = [&] {
    node.Stop(role.plan.notice);
    std::error_code ignored;
    fs::remove_all(runtime, ignored);
  };
  RestartBudget budget(role.folder, role.run.job().launcher().max_restarts());
  // The coordinator's role is the last to have a use for sandboxes.
  for (pid_t published = 0; IsStillWanted(role) || (role.submission.IsLatest() && RunLock::IsHeld(role.folder));) {
    RETURN_IF_ERROR(node.EnsureRunning(budget));
    if (std::exchange(published, node.pid()) != node.pid()) {
      RETURN_IF_ERROR(lock.Publish({{"sandbox", HostName(), node.pid()}}));
    }
    if (AwaitNotice()) return kExitPreempted;
  }
  return 0;
}

}  // namespace baton
