#include "tools/bench/placement/placement_bench.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numbers>

#include "base/clock.h"
#include "base/random.h"
#include "base/status.h"
#include "sandbox/gateway/placement.h"
#include "tools/bench/measure.h"
#include "tools/bench/placement/simulated_cluster.h"

namespace baton {
namespace {

// The DSec paper's load: its rate of creations, and a median life of 17.4 minutes with one in a hundred over 3 hours.
constexpr double kCreationsPerSecond = 5000;
constexpr absl::Duration kMedianLife = absl::Seconds(1044);
constexpr double kLifeSigma = 1;
constexpr int kImages = 2000;
constexpr int kSandboxesPerTask = 8;
// A cluster that holds the steady load would never refuse one.
constexpr absl::Duration kLongestSimulation = absl::Minutes(10);

struct Figures {
  double peak_sandboxes = 0;
  double placements_per_second = 0;
  double max_over_mean_load = 0;
  double image_cached = 0;
};

// Bursts come until a node refuses a sandbox. Each is placed whole before any node answers or reports.
class Simulation {
 public:
  Simulation(const PlacementBenchOptions& options, uint64_t seed, bool at_random)
      : options_(options), seed_(seed), at_random_(at_random), cluster_(options.nodes, options.capacity) {
    for (int index = 0; index < options.gateways; ++index) {
      gateways_.emplace_back(gateway::PlacementOptions{.seed = RandomBits(~seed, index),
                                                       .max_report_age = 2 * absl::Seconds(options.report_seconds)});
    }
  }

  absl::StatusOr<Figures> Run() {
    Figures figures;
    const absl::Duration between_bursts = absl::Seconds(options_.burst / kCreationsPerSecond);
    const absl::Time start = absl::UnixEpoch() + absl::Seconds(options_.report_seconds);
    for (absl::Time now = start; !has_refused_ && now < start + kLongestSimulation; now += between_bursts) {
      AdvanceTo(now);
      RETURN_IF_ERROR(Burst(now));
      if (now == start) figures.max_over_mean_load = cluster_.MaxOverMeanLoad();
    }
    figures.peak_sandboxes = static_cast<double>(peak_);
    figures.placements_per_second = static_cast<double>(decisions_) / absl::ToDoubleSeconds(deciding_);
    figures.image_cached = 100 * cluster_.ShareWithCachedImage();
    return figures;
  }

 private:
  // The gateways ask in turn, so their reports are of different ages.
  void AdvanceTo(absl::Time now) {
    const absl::Duration between_askings = absl::Seconds(options_.report_seconds) / options_.gateways;
    for (; next_asking_ < now; next_asking_ += between_askings) {
      cluster_.EndSandboxesUntil(next_asking_);
      gateway::Placement& asker = gateways_[askings_++ % gateways_.size()];
      if (at_random_) continue;
      for (const gateway::NodeReport& report : cluster_.reports()) asker.Report(report, next_asking_);
    }
    cluster_.EndSandboxesUntil(now);
  }

  absl::Status Burst(absl::Time now) {
    std::vector<std::string> images(options_.burst);
    for (size_t i = 0; i < images.size(); ++i) {
      images[i] =
          i % kSandboxesPerTask == 0 ? absl::StrCat("image-", static_cast<int>(Draw() * kImages)) : images[i - 1];
    }
    std::vector<std::string> nodes(images.size());
    const absl::Time placing = MonotonicNow();
    for (size_t i = 0; i < nodes.size(); ++i) {
      ASSIGN_OR_RETURN(nodes[i], Place(i, images[i], now));
    }
    deciding_ += MonotonicNow() - placing;

    std::vector<bool> created(nodes.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      created[i] = cluster_.Admit(nodes[i], images[i], now + DrawLife());
      has_refused_ = has_refused_ || !created[i];
      if (!has_refused_) peak_ = std::max(peak_, cluster_.alive());
    }
    const absl::Time settling = MonotonicNow();
    // Before `now`, by a hair, or a report that is asked for at this very instant would count them a second time.
    for (size_t i = 0; !at_random_ && i < nodes.size(); ++i) {
      GatewayOf(i).Settle(nodes[i], created[i], now - absl::Nanoseconds(1));
    }
    deciding_ += MonotonicNow() - settling;
    decisions_ += options_.burst;
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Place(size_t request, const std::string& image, absl::Time now) {
    if (at_random_) return cluster_.reports()[RandomBits(~seed_, decisions_ + request) % options_.nodes].name;
    return GatewayOf(request).Place({.backend = kSimulatedBackend, .layers = {&image, 1}}, now);
  }

  gateway::Placement& GatewayOf(size_t request) { return gateways_[(decisions_ + request) % gateways_.size()]; }

  double Draw() { return RandomUnit(seed_, draws_++); }

  // Log-normal, by Box and Muller's method.
  absl::Duration DrawLife() {
    const double radius = std::sqrt(-2 * std::log(1 - Draw()));
    return kMedianLife * std::exp(kLifeSigma * radius * std::cos(2 * std::numbers::pi * Draw()));
  }

  const PlacementBenchOptions& options_;
  const uint64_t seed_;
  const bool at_random_;
  SimulatedCluster cluster_;
  std::deque<gateway::Placement> gateways_;
  absl::Time next_asking_ = absl::UnixEpoch();
  uint64_t askings_ = 0;
  uint64_t draws_ = 0;  // For the load alone, so that both sides get the same.
  uint64_t decisions_ = 0;
  absl::Duration deciding_;
  int64_t peak_ = 0;
  bool has_refused_ = false;
};

double MedianOf(const std::vector<Figures>& rounds, double Figures::* figure) {
  std::vector<double> values(rounds.size());
  std::ranges::transform(rounds, values.begin(), figure);
  return Median(std::move(values));
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunPlacementBench(const PlacementBenchOptions& options) {
  std::vector<Figures> ours(options.rounds);
  std::vector<Figures> peer(options.rounds);
  for (int round = 0; round < options.rounds; ++round) {
    ASSIGN_OR_RETURN(ours[round], Simulation(options, round, /*at_random=*/false).Run());
    ASSIGN_OR_RETURN(peer[round], Simulation(options, round, /*at_random=*/true).Run());
  }
  const auto row = [&](const char* name, const char* unit, double Figures::* figure, bool more_is_better) {
    return BenchRow{name, unit, MedianOf(ours, figure), MedianOf(peer, figure), "random choice", more_is_better};
  };
  return std::vector{row("peak_sandboxes", "sandboxes", &Figures::peak_sandboxes, true),
                     row("placements_per_second", "1/s", &Figures::placements_per_second, true),
                     row("max_over_mean_load", "ratio", &Figures::max_over_mean_load, false),
                     row("image_cached", "%", &Figures::image_cached, true)};
}

}  // namespace baton
