#include "sandbox/network/relay.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/egress/policy.h"
#include "base/status.h"
#include "sandbox/network/exit.h"

namespace baton::network {
namespace {

// A guest that is starved for longer does its part when it can. The rules hold without it.
constexpr absl::Duration kPatienceWithGuest = absl::Seconds(10);

// A connection has two descriptors, and three for an instant. The rest are for the sandboxes themselves.
int MaxConnectionsOfNode() {
  constexpr rlim_t kShare = 6;
  constexpr rlim_t kMost = 16'384;
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<int>(std::min(files.rlim_cur / kShare, kMost));
}

class LoopLink : public Link {
 public:
  LoopLink(Services& services, GuestDialler dial)
      : loop_(*services.loop), exit_(std::in_place, services, std::move(dial)) {}
  ~LoopLink() override {
    loop_.Call([this] { exit_.reset(); });
  }

  absl::Status SetRules(const proto::Network& rules) override {
    ASSIGN_OR_RETURN(egress::Policy policy, egress::Policy::Parse({rules.allow().begin(), rules.allow().end()},
                                                                  {rules.deny().begin(), rules.deny().end()}));
    struct Outcome {
      absl::Status status;
      absl::Notification known;
    };
    const auto outcome = std::make_shared<Outcome>();
    loop_.Call([&] {
      exit_->SetPolicy(std::move(policy), [outcome](absl::Status status) {
        outcome->status = std::move(status);
        outcome->known.Notify();
      });
    });
    return outcome->known.WaitForNotificationWithTimeout(kPatienceWithGuest) ? outcome->status : absl::OkStatus();
  }

  void Amend(proto::Evidence& evidence) override {
    loop_.Call([&] { exit_->Amend(evidence); });
  }

 private:
  EventLoop& loop_;
  std::optional<Exit> exit_;
};

class LoopRelay : public Relay {
 public:
  absl::StatusOr<std::unique_ptr<Link>> Open(const proto::Network& rules, GuestDialler dial) override {
    RETURN_IF_ERROR(EnsureStarted());
    auto link = std::make_unique<LoopLink>(services_, std::move(dial));
    RETURN_IF_ERROR(link->SetRules(rules));
    return link;
  }

 private:
  absl::Status EnsureStarted() {
    const absl::MutexLock lock(starting_);
    if (services_.loop != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(services_.proxies, ProxySettings::FromEnvironment());
    ASSIGN_OR_RETURN(services_.loop, EventLoop::Start());
    services_.resolver.emplace(services_.loop->mailbox());
    services_.max_connections = MaxConnectionsOfNode();
    return absl::OkStatus();
  }

  absl::Mutex starting_;
  Services services_;
};

}  // namespace

std::unique_ptr<Relay> Relay::Create() { return std::make_unique<LoopRelay>(); }

}  // namespace baton::network
