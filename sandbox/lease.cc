#include "sandbox/lease.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/status.h"
#include "sandbox/guest/lease.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

using guest::LeaseWords;

absl::StatusOr<Lease> Lease::Create(const std::filesystem::path& path) {
  UniqueFd file(path.empty() ? ::memfd_create("lease", MFD_CLOEXEC)
                             : ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const LeaseWords words;
  if (!file.valid() || ::write(file.get(), &words, sizeof words) != sizeof words) {
    return ErrnoError("cannot create the lease " + path.string());
  }
  return Lease(std::move(file));
}

absl::StatusOr<Lease> Lease::Open(const std::filesystem::path& path) {
  UniqueFd file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file.valid()) return ErrnoError("cannot open " + path.string());
  return Lease(std::move(file));
}

int64_t Lease::Read(size_t offset) const {
  int64_t word = 0;
  return ::pread(fd(), &word, sizeof word, static_cast<off_t>(offset)) == sizeof word ? word : 0;
}

// Through a mapping, a full disk could be a SIGBUS and not an error.
absl::Status Lease::Write(size_t offset, int64_t word) const {
  if (::pwrite(fd(), &word, sizeof word, static_cast<off_t>(offset)) == sizeof word) return absl::OkStatus();
  return AsOurFailure(ErrnoError("cannot write a sandbox's lease"));
}

bool Lease::clock_is_stopped() const { return guest::IsStopped(Read(offsetof(LeaseWords, clock))); }

absl::Duration Lease::ReadClock() const {
  const int64_t clock = Read(offsetof(LeaseWords, clock));
  return (guest::IsStopped(clock) ? absl::ZeroDuration() : MonotonicNow() - absl::UnixEpoch()) -
         absl::Nanoseconds(clock);
}

absl::Status Lease::SetClockStopped(bool stopped) const {
  if (stopped == clock_is_stopped()) return absl::OkStatus();
  const absl::Duration reading = ReadClock();
  const absl::Duration word = stopped ? -reading : MonotonicNow() - absl::UnixEpoch() - reading;
  return Write(offsetof(LeaseWords, clock), absl::ToInt64Nanoseconds(word));
}

absl::Time Lease::expiry() const { return absl::FromUnixNanos(Read(offsetof(LeaseWords, expiry))); }

absl::Status Lease::SetExpiry(absl::Time expiry) const {
  return Write(offsetof(LeaseWords, expiry), absl::ToUnixNanos(expiry));
}

int64_t Lease::survived_kills() const { return Read(offsetof(LeaseWords, survived_kills)); }

}  // namespace baton::sandbox
