// baton-bench: `baton bench NAME`.
#include <CLI/CLI.hpp>
#include <iostream>
#include <string>
#include <vector>

#include "base/exceptions.h"
#include "base/status.h"
#include "tools/bench/audit_bench.h"
#include "tools/bench/cache/cache_bench.h"
#include "tools/bench/evidence_bench.h"
#include "tools/bench/grpo_bench.h"
#include "tools/bench/inference/inference_bench.h"
#include "tools/bench/layers/layers_bench.h"
#include "tools/bench/placement/placement_bench.h"
#include "tools/bench/resume/resume_bench.h"
#include "tools/bench/sandbox/sandbox_bench.h"

int main(int argc, char** argv) {
  CLI::App app("Baton", "baton");
  CLI::App& bench = *app.require_subcommand(1)->add_subcommand("bench", "Times Baton and a peer, in turns");
  CLI::App& grpo = *bench.require_subcommand(1)->add_subcommand("grpo", "Whole GRPO steps, beside TRL's GRPOTrainer");
  bool json = false;
  baton::GrpoBenchOptions options;
  grpo.option_defaults()->always_capture_default();
  grpo.add_flag("--json", json, "Print one JSON document");
  grpo.add_option("--steps", options.steps, "Timed steps on each side, after a warm-up")->check(CLI::Range(1, 1000));
  grpo.add_option("--layers", options.layers, "Fewer make a quick trial")->check(CLI::Range(1, options.layers));
  grpo.add_option("--vocabulary", options.vocabulary, "A smaller one makes a quick trial")
      ->check(CLI::Range(16, options.vocabulary));
  grpo.add_option("--peer-micro-batch", options.peer_micro_batch, "Sequences in each of TRL's backward passes")
      ->check(CLI::IsMember({1, 2, 4, 8, 16, 32}));

  CLI::App& inference = *bench.add_subcommand("inference", "Prefill and decoding, beside llama.cpp");
  baton::InferenceBenchOptions serving;
  inference.add_flag("--json", json, "Print one JSON document");
  inference.add_flag("--alone", serving.alone, "Leave out the peer");
  inference.add_option("--rounds", serving.rounds, "Timed turns on each side, after a warm-up")
      ->capture_default_str()
      ->check(CLI::Range(1, 1000));

  CLI::App& cache = *bench.add_subcommand("cache", "V4.1's prefill, resuming from disk, and very long sequences");
  baton::CacheBenchOptions lengths;
  cache.option_defaults()->always_capture_default();
  cache.add_flag("--json", json, "Print one JSON document");
  cache.add_option("--only", lengths.parts, "Run only these parts, with commas between")
      ->delimiter(',')
      ->check(CLI::IsMember(lengths.parts));
  cache.add_option("--shorten", lengths.shorten, "Divides every length, for a quick trial")->check(CLI::Range(1, 128));

  CLI::App& resume = *bench.add_subcommand("resume", "Preemption, the ledger and asynchronous steps");
  std::vector<std::string> parts = baton::ResumeBenchParts();
  resume.add_flag("--json", json, "Print one JSON document");
  resume.add_option("--only", parts, "Run only these parts, with commas between")
      ->delimiter(',')
      ->check(CLI::IsMember(baton::ResumeBenchParts()));

  CLI::App& evidence = *bench.add_subcommand("evidence", "An episode that runs tests, with and without recording");
  int pairs = 100;
  evidence.add_flag("--json", json, "Print one JSON document");
  evidence.add_option("--pairs", pairs, "Episodes on each side")->capture_default_str()->check(CLI::Range(1, 10000));

  CLI::App& audit = *bench.add_subcommand("audit", "The transcript audit's rate and memory, on your logs");
  std::vector<std::string> logs;
  int trajectories = 30000;
  audit.add_flag("--json", json, "Print one JSON document");
  audit.add_option("LOGS", logs, "Trajectory files and folders")->required();
  audit.add_option("--trajectories", trajectories, "The logs are repeated up to this number")
      ->capture_default_str()
      ->check(CLI::Range(1, 1000000));
  CLI::App& sandbox = *bench.add_subcommand("sandbox", "Starting sandboxes and commands, beside crun and runc");
  int rounds = 50;
  sandbox.add_flag("--json", json, "Print one JSON document");
  sandbox.add_option("--rounds", rounds, "Turns for each side")->capture_default_str()->check(CLI::Range(1, 10000));

  CLI::App& density = *bench.add_subcommand("density", "Thousands of sandboxes: memory, leaks and latency");
  baton::DensityOptions crowd;
  density.option_defaults()->always_capture_default();
  density.add_flag("--json", json, "Print one JSON document");
  density.add_option("--only", crowd.parts, "Run only these parts, with commas between")
      ->delimiter(',')
      ->check(CLI::IsMember(crowd.parts));
  density.add_option("--sandboxes", crowd.sandboxes, "Alive at once")->check(CLI::Range(1, 100'000));
  density.add_option("--cycles", crowd.cycles, "Created and destroyed")->check(CLI::Range(1, 100'000'000));

  CLI::App& gateway = *bench.add_subcommand("gateway", "A burst of real sandboxes through a gateway, and without");
  baton::GatewayBenchOptions fronted;
  gateway.option_defaults()->always_capture_default();
  gateway.add_flag("--json", json, "Print one JSON document");
  gateway.add_option("--nodes", fronted.nodes, "On this machine")->check(CLI::Range(1, 64));
  gateway.add_option("--sandboxes", fronted.sandboxes, "In a burst")->check(CLI::Range(1, 100'000));
  gateway.add_option("--clients", fronted.clients, "Calls in progress at once")->check(CLI::Range(1, 1024));
  gateway.add_option("--rounds", fronted.rounds, "Bursts for each side")->check(CLI::Range(1, 1000));

  CLI::App& layers = *bench.add_subcommand("layers", "On-demand against eager loading, and layers against tar.gz");
  baton::LayersBenchOptions burst;
  layers.option_defaults()->always_capture_default();
  layers.add_flag("--json", json, "Print one JSON document");
  layers.add_option("--sandboxes", burst.sandboxes, "In a burst")->check(CLI::Range(1, 64));
  layers.add_option("--rounds", burst.rounds, "Bursts for each side")->check(CLI::Range(1, 1000));

  CLI::App& vm = *bench.add_subcommand("vm", "Virtual machines: templates against boots, and shared layers");
  baton::VmBenchOptions machines;
  vm.option_defaults()->always_capture_default();
  vm.add_flag("--json", json, "Print one JSON document");
  vm.add_option("--guests", machines.guests, "That read the same layers")->check(CLI::Range(1, 256));
  vm.add_option("--toolkit-mb", machines.toolkit_mebibytes, "Read besides the default image")
      ->check(CLI::Range(0, 1024));
  vm.add_option("--rounds", machines.rounds, "Timed turns for each side")->check(CLI::Range(1, 1000));

  CLI::App& placement = *bench.add_subcommand("placement", "Choosing nodes in a simulated cluster, beside chance");
  baton::PlacementBenchOptions cluster;
  placement.option_defaults()->always_capture_default();
  placement.add_flag("--json", json, "Print one JSON document");
  placement.add_option("--nodes", cluster.nodes)->check(CLI::Range(1, 10'000));
  placement.add_option("--capacity", cluster.capacity, "Sandboxes that a node takes")->check(CLI::Range(1, 100'000));
  placement.add_option("--gateways", cluster.gateways, "That share each burst")->check(CLI::Range(1, 256));
  placement.add_option("--burst", cluster.burst, "Sandboxes asked for at once")->check(CLI::Range(1, 1'000'000));
  placement.add_option("--report-seconds", cluster.report_seconds, "Between a gateway's reports from a node")
      ->check(CLI::Range(0.1, 3600.0));
  placement.add_option("--rounds", cluster.rounds, "Simulations for each side")->check(CLI::Range(1, 1000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : baton::kExitBadInput;
  }

  return baton::ReportAndExitCode(baton::CatchExceptions("the benchmark", [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<baton::BenchRow> rows, grpo        ? baton::RunGrpoBench(options)
                                                              : inference ? baton::RunInferenceBench(serving)
                                                              : cache     ? baton::RunCacheBench(lengths)
                                                              : audit     ? baton::RunAuditBench(logs, trajectories)
                                                              : sandbox   ? baton::RunSandboxBench(rounds)
                                                              : density   ? baton::RunDensityBench(crowd)
                                                              : gateway   ? baton::RunGatewayBench(fronted)
                                                              : layers    ? baton::RunLayersBench(burst)
                                                              : vm        ? baton::RunVmBench(machines)
                                                              : placement ? baton::RunPlacementBench(cluster)
                                                              : evidence  ? baton::RunEvidenceBench(pairs)
                                                                          : baton::RunResumeBench(parts));
    std::cout << (json ? baton::FormatAsJson(rows) : baton::FormatAsTable(rows));
    return absl::OkStatus();
  }));
}
