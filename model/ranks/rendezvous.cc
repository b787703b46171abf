#include "model/ranks/rendezvous.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr int kRendezvousVersion = 1;
constexpr char kGenerationPrefix[] = "generation-";
constexpr absl::Duration kFirstComplaint = absl::Seconds(30);

std::string RandomName() {
  std::random_device source;
  return absl::StrFormat("%08x%08x%08x", source(), source(), source());
}

}  // namespace

Rendezvous::Rendezvous(fs::path folder, int rank, int size)
    : folder_(std::move(folder)),
      rank_(rank),
      size_(size),
      header_(absl::StrCat("baton rendezvous ", kRendezvousVersion, " of ", size, " ranks")),
      own_{.name = RandomName()} {}

absl::StatusOr<fs::path> Rendezvous::Meet() {
  RETURN_IF_ERROR(WriteOwnEntry());
  const absl::Time start = MonotonicNow();
  for (absl::Duration complaint = kFirstComplaint;;) {
    const std::vector<Entry> entries = ReadEntries();
    if (entries[rank_].name != own_.name) {
      return absl::AbortedError(absl::StrCat("another process has taken rank ", rank_, " in ", folder_.string()));
    }
    if (const std::string seen = GenerationOf(entries); seen != own_.generation) {
      own_.generation = seen;
      RETURN_IF_ERROR(WriteOwnEntry());
    }
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (rank != rank_ && entries[rank].generation != own_.generation) missing.push_back(rank);
    }
    if (missing.empty()) break;
    const absl::Duration waited = MonotonicNow() - start;
    if (waited > complaint) {
      complaint *= 4;
      absl::FPrintF(stderr, "baton: rank %d of %d is waiting in %s for rank %s\n", rank_, size_, folder_.string(),
                    absl::StrJoin(missing, ", "));
    }
    absl::SleepFor(std::clamp(waited / 20, absl::Milliseconds(10), absl::Milliseconds(500)));
  }
  if (rank_ == 0) DeleteOtherGenerations();
  fs::path own_folder = folder_ / (kGenerationPrefix + own_.generation);
  RETURN_IF_ERROR(CreateFolders(own_folder));
  return own_folder;
}

bool Rendezvous::Outdated() const { return GenerationOf(ReadEntries()) != own_.generation; }

fs::path Rendezvous::FileOf(int rank) const { return folder_ / absl::StrCat("rank-", rank); }

std::vector<Rendezvous::Entry> Rendezvous::ReadEntries() const {
  constexpr uint64_t kMaxEntryBytes = 1 << 10;
  std::vector<Entry> entries(size_);
  for (int rank = 0; rank < size_; ++rank) {
    const std::vector<std::string> lines = absl::StrSplit(ReadFile(FileOf(rank), kMaxEntryBytes).value_or(""), '\n');
    if (lines.size() == 3 && lines[0] == header_) entries[rank] = {lines[1], lines[2]};
  }
  return entries;
}

std::string Rendezvous::GenerationOf(const std::vector<Entry>& entries) {
  constexpr size_t kDigits = 24;
  std::string names;
  for (const Entry& entry : entries) absl::StrAppend(&names, entry.name, " ");
  return Sha256Hex(names).substr(0, kDigits);
}

absl::Status Rendezvous::WriteOwnEntry() const {
  return WriteFileAtomically(FileOf(rank_), absl::StrCat(header_, "\n", own_.name, "\n", own_.generation));
}

void Rendezvous::DeleteOtherGenerations() const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (name.starts_with(kGenerationPrefix) && !name.ends_with(own_.generation)) fs::remove_all(*entry, ignored);
  }
}

}  // namespace baton
