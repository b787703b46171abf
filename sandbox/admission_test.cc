#include "sandbox/admission.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

namespace baton::sandbox {
namespace {

TEST(AdmissionTest, BusyMachineRunsNoMoreThanItsSlots) {
  Admission admission(3, absl::InfiniteDuration(), [] { return true; });
  std::atomic<int> running = 0;
  std::vector<std::thread> callers(40);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      const Admission::Turn turn(admission);
      EXPECT_LE(++running, 3);
      std::this_thread::yield();
      --running;
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(AdmissionTest, GoesPastItsSlotsOnceTheMachineIsIdle) {
  int looks = 0;
  Admission admission(1, absl::InfiniteDuration(), [&] { return ++looks < 3; });
  const Admission::Turn first(admission);
  const Admission::Turn second(admission);
  EXPECT_EQ(looks, 3);
}

TEST(AdmissionTest, NoCallerWaitsForEver) {
  int looks = 0;
  Admission admission(1, absl::Milliseconds(200), [&] { return ++looks > 0; });
  const Admission::Turn first(admission);
  EXPECT_EQ(looks, 0);
  const Admission::Turn second(admission);
  EXPECT_GT(looks, 0);
}

}  // namespace
}  // namespace baton::sandbox
