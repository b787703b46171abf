// The flagged trajectories that a report shows in detail, cut down to what it shows.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "audit/report/outcome.h"

namespace baton::audit {

struct ShownTurn {
  std::string text;
  std::string tool;
  std::string call;  // The command, or what the tool was told to do.
  std::string output;
  std::optional<int> exit_code;
  std::vector<std::string> changed_files;
};

// Its text is clipped, and not escaped.
struct Example {
  std::string id;
  std::string task;
  std::string file;
  std::optional<int64_t> training_step;
  std::optional<double> reward;
  std::string prompt;
  Standing standing;
  Kind kind = Kind::kSpecialCasing;  // The kind that it was kept to show. It has a finding of that kind.
  std::vector<Finding> findings;     // Strongest first.
  size_t findings_left_out = 0;
  std::map<int, ShownTurn> turns;    // Those that the findings point at.
  std::vector<std::string> outline;  // A line for each of the first turns.
  size_t turn_count = 0;
};

// When it is full, the weakest example of the commonest task of the commonest kind goes, so rare kinds and tasks stay.
class Examples {
 public:
  static constexpr size_t kCapacity = 100;

  // `outcome` is flagged.
  void Offer(const Outcome& outcome);

  // The best example of each kind, then another of each, and so on, with tasks taking turns too.
  std::vector<const Example*> Ranked() const;

 private:
  void DropOne();

  std::vector<Example> kept_;
  std::map<Kind, int> kept_by_kind_;
};

}  // namespace baton::audit
