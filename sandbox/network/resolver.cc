#include "sandbox/network/resolver.h"

#include <netdb.h>
#include <resolv.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <thread>

#include "sandbox/network/sockets.h"

namespace baton::network {
namespace {

constexpr int kResolverThreads = 64;
constexpr int kLookupsOfOneSandbox = 2;

std::vector<Address> LookUp(const std::string& name, bool may_search) {
  constexpr size_t kMaxAddresses = 32;
  if (!may_search && res_init() == 0) _res.options &= ~(RES_DNSRCH | RES_DEFNAMES);  // For this thread alone.
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &list) != 0) return {};
  std::vector<Address> addresses;
  for (const addrinfo* entry = list; entry != nullptr && addresses.size() < kMaxAddresses; entry = entry->ai_next) {
    SocketAddress address;
    std::memcpy(address.get(), entry->ai_addr, std::min(entry->ai_addrlen, address.size()));
    addresses.push_back(address.endpoint().address);
  }
  ::freeaddrinfo(list);
  return addresses;
}

}  // namespace

std::shared_ptr<Resolver::Lookup> Resolver::Start(Lookup lookup) {
  auto shared = std::make_shared<Lookup>(std::move(lookup));
  waiting_.push_back(shared);
  StartWaiting();
  return shared;
}

void Resolver::StartWaiting() {
  waiting_.remove_if([this](const std::weak_ptr<Lookup>& entry) {
    const std::shared_ptr<Lookup> lookup = entry.lock();
    if (lookup == nullptr) return true;
    if (threads_ == kResolverThreads || *lookup->running == kLookupsOfOneSandbox) return false;
    StartThread(lookup);
    return true;
  });
}

// The thread is detached because a lookup cannot be interrupted, and nobody should wait for one in order to exit.
void Resolver::StartThread(const std::shared_ptr<Lookup>& lookup) {
  ++threads_;
  ++*lookup->running;
  const auto report = [this, mailbox = mailbox_, running = lookup->running,
                       weak = std::weak_ptr(lookup)](std::vector<Address> addresses) {
    mailbox->Post([this, running, weak, addresses = std::move(addresses)] {
      --threads_;
      --*running;
      if (const std::shared_ptr<Lookup> wanted = weak.lock()) wanted->done(addresses);
      StartWaiting();
    });
  };
  try {
    std::thread([report, name = lookup->name, search = lookup->may_search] { report(LookUp(name, search)); }).detach();
  } catch (const std::system_error&) {
    report({});
  }
}

}  // namespace baton::network
