#include "model/ranks/messages.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/synchronization/notification.h"
#include "base/exceptions.h"

namespace baton {
namespace {

struct FirstFailure {
  std::once_flag once;
  absl::Status status;
  absl::Notification happened;
};

}  // namespace

std::vector<double> SumOverRanks(Collectives& ranks, std::vector<double> values) {
  ranks.AllReduce(at::from_blob(values.data(), {std::ssize(values)}, at::kDouble));
  return values;
}

int64_t ShareNumber(Collectives& ranks, int64_t value, int from) {
  ranks.Broadcast(at::from_blob(&value, {1}, at::kLong), from);
  return value;
}

std::string Announce(Collectives& ranks, std::string message, int from) {
  message.resize(ShareNumber(ranks, std::ssize(message), from));
  if (!message.empty()) ranks.Broadcast(at::from_blob(message.data(), {std::ssize(message)}, at::kByte), from);
  return message;
}

absl::Status Agree(Collectives* ranks, const absl::Status& own) {
  if (ranks == nullptr) return own;
  std::vector<double> codes(ranks->size());
  codes[ranks->rank()] = own.raw_code();
  codes = SumOverRanks(*ranks, std::move(codes));
  const auto failed = std::ranges::find_if(codes, [](double code) { return code != 0; });
  if (failed == codes.end()) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(static_cast<int>(*failed)),
          Announce(*ranks, std::string(own.message()), failed - codes.begin())};
}

absl::Status RepeatUntilFailure(const std::vector<std::function<absl::Status()>>& answers) {
  const auto failure = std::make_shared<FirstFailure>();
  for (const std::function<absl::Status()>& answer : answers) {
    std::thread([answer, failure] {
      absl::Status status;
      while (status.ok()) status = CatchExceptions("following rank 0", answer);
      std::call_once(failure->once, [&] {
        failure->status = status;
        failure->happened.Notify();
      });
    }).detach();
  }
  failure->happened.WaitForNotification();
  return failure->status;
}

}  // namespace baton
