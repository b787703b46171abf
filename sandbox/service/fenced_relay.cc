#include "sandbox/service/fenced_relay.h"

#include <utility>

#include "base/status.h"

namespace baton::sandbox {
namespace {

proto::Network WithDenials(proto::Network rules, const std::vector<std::string>& deny) {
  rules.mutable_deny()->Add(deny.begin(), deny.end());
  return rules;
}

class FencedLink final : public network::Link {
 public:
  FencedLink(std::unique_ptr<network::Link> link, const std::vector<std::string>& deny)
      : link_(std::move(link)), deny_(deny) {}

  absl::Status SetRules(const proto::Network& rules) override { return link_->SetRules(WithDenials(rules, deny_)); }
  void Amend(proto::Evidence& evidence) override { link_->Amend(evidence); }

 private:
  const std::unique_ptr<network::Link> link_;
  const std::vector<std::string>& deny_;
};

class FencedRelay final : public network::Relay {
 public:
  FencedRelay(std::shared_ptr<network::Relay> relay, std::vector<std::string> deny)
      : relay_(std::move(relay)), deny_(std::move(deny)) {}

  absl::StatusOr<std::unique_ptr<network::Link>> Open(const proto::Network& rules,
                                                      network::GuestDialler dial) override {
    ASSIGN_OR_RETURN(std::unique_ptr<network::Link> link, relay_->Open(WithDenials(rules, deny_), std::move(dial)));
    return std::make_unique<FencedLink>(std::move(link), deny_);
  }

 private:
  const std::shared_ptr<network::Relay> relay_;
  const std::vector<std::string> deny_;
};

}  // namespace

std::shared_ptr<network::Relay> Fence(std::shared_ptr<network::Relay> relay, std::vector<std::string> deny) {
  return std::make_shared<FencedRelay>(std::move(relay), std::move(deny));
}

}  // namespace baton::sandbox
