#include "rollout/tasks/harbor/config.h"

#include <cstdlib>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/egress/rules.h"
#include "base/files.h"
#include "base/json.h"
#include "base/path_set.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/tasks/harbor/compose.h"
#include "rollout/tasks/harbor/scripts.h"
#include "rollout/tasks/harbor/section.h"
#include "rollout/tasks/harbor/uploads.h"

namespace baton::harbor {
namespace {

using Hosts = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

constexpr double kMostSeconds = 1e7;
constexpr double kMostMegabytes = 1e9;
constexpr double kDefaultSeconds = 600;  // For a build and for a verifier.

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool IsVariableName(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

bool IsPlainPath(std::string_view path) {
  return !path.empty() && path.size() <= 1024 && std::ranges::none_of(path, absl::ascii_iscntrl);
}

// Older files say memory = "2G" for memory_mb = 2048.
int64_t Megabytes(const Section& environment, const std::string& name, double least) {
  const std::optional<double> given = environment.Number(name + "_mb", least, kMostMegabytes);
  const toml::node* legacy = environment.Take(name);
  if (legacy == nullptr) return static_cast<int64_t>(given.value_or(0));
  const std::string text = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(legacy->value_or(std::string_view())));
  const double unit = text.ends_with('G') ? 1024 : text.ends_with('M') ? 1 : text.ends_with('K') ? 1.0 / 1024 : 0;
  double size = 0;
  if (!absl::SimpleAtod(text.substr(0, text.size() - 1), &size) || !(size * unit >= least) ||
      size * unit > kMostMegabytes) {
    environment.Refuse(name, absl::StrCat(R"(must be a size such as "2G" or "512M", of at least )", least, "M"));
    return 0;
  }
  const auto megabytes = static_cast<int64_t>(size * unit);
  if (given && static_cast<int64_t>(*given) != megabytes) environment.Refuse(name, "differs from " + name + "_mb");
  return megabytes;
}

// Empty if the section does not say.
std::optional<Hosts> AllowedHosts(const Section& section) {
  const std::optional<std::string> mode = section.Choice("network_mode", {"public", "no-network", "allowlist"});
  Hosts hosts = section.Texts("allowed_hosts").value_or(Hosts());
  if (mode != "allowlist" && !hosts.empty()) section.Refuse("allowed_hosts", R"(needs network_mode = "allowlist")");
  for (std::string& host : hosts) {
    host = absl::AsciiStrToLower(absl::StripSuffix(absl::StripAsciiWhitespace(host), "."));
    if (const absl::Status valid = egress::CheckRule(host); !valid.ok())
      section.Refuse("allowed_hosts", absl::StrCat("has a bad entry: ", valid.message()));
  }
  if (!mode) return std::nullopt;
  return mode == "public" ? Hosts{"*"} : hosts;
}

void RefuseUnsupported(const Section& environment) {
  if (absl::AsciiStrToLower(environment.Text("os").value_or("linux")) != "linux")
    environment.Refuse("os", "is not supported: sandboxes run Linux");
  if (environment.Number("gpus", 0, 1e6) > 0) environment.Refuse("gpus", "is not supported: sandboxes have no GPU");
  environment.Take("gpu_types");
  if (environment.Take("tpu") != nullptr) environment.Refuse("tpu", "is not supported: sandboxes have no TPU");
  if (!environment.Tables("mcp_servers").empty())
    environment.Refuse("mcp_servers", "is not supported: agents are given no MCP servers");
}

class ConfigReader {
 public:
  ConfigReader(const fs::path& folder, const proto::Job::DataSet& options, proto::Task& task)
      : folder_(folder), options_(options), task_(task), harbor_(*task.mutable_harbor()) {
    reading_.file = folder / "task.toml";
  }

  absl::Status Read() {
    ASSIGN_OR_RETURN(const std::string text, ReadTaskText(folder_, reading_.file));
    ASSIGN_OR_RETURN(const toml::table document, ParseToml(text, [&](int line, std::string_view cause) {
                       return BadInput(reading_.file, ":", line, ": ", cause);
                     }));
    const Section root(&document, "", reading_);
    ReadRoot(root);
    const Section environment = root.Table("environment");
    const Section agent = root.Table("agent");
    const Section verifier = root.Table("verifier");
    Hosts baseline = ReadMachine(environment, *harbor_.mutable_agent());
    if (!DefineImage(environment, "environment", *harbor_.mutable_agent(), baseline)) {
      reading_.status.Update(BadInput(reading_.file, ": the task has neither environment.docker_image nor ",
                                      (folder_ / "environment/Dockerfile").string()));
    }
    harbor_.set_reward_key(options_.reward_key());
    task_.set_agent_seconds(Seconds(agent, "timeout_sec", 0));
    task_.set_verifier_seconds(Seconds(verifier, "timeout_sec", kDefaultSeconds));
    const Hosts verifier_baseline = ReadVerifierMachine(verifier, baseline);
    SetNetwork(baseline, AllowedHosts(agent).value_or(baseline), AllowedHosts(verifier).value_or(verifier_baseline));
    ReadUsers(agent, verifier);
    Assign(Expanded(verifier, verifier.TextsByName("env")), *harbor_.mutable_verify_environment());
    ReadCollectors(verifier);
    ReadArtifacts(root);
    const Section solution = root.Table("solution");
    ReadSolutionEnvironment(solution);
    for (const Section& section : {root, environment, agent, verifier, solution}) NoteUnknownKeys(section);
    return reading_.status;
  }

 private:
  static void Assign(const Variables& variables, google::protobuf::Map<std::string, std::string>& into) {
    for (const auto& [name, value] : variables) into[name] = value;
  }

  void NoteUnknownKeys(const Section& section) {
    for (const std::string& key : section.UnknownKeys()) harbor_.add_notes(key + " is not a known key, and is ignored");
  }

  void ReadRoot(const Section& root) {
    const std::string key = root.Take("schema_version") != nullptr ? "schema_version" : "version";
    root.Take("version");
    const std::string version = root.Text(key).value_or("1");
    // Within a major version Harbor only adds keys, and those get a note.
    if (int major = 0; absl::SimpleAtoi(version.substr(0, version.find('.')), &major) && major > 1)
      root.Refuse(key, "is newer than this Baton, which reads 1.x");
    if (!root.Tables("steps").empty()) root.Refuse("steps", "is not supported: a task has one instruction");
    root.Take("multi_step_reward_strategy");
    Json metadata = Json::object();
    for (const char* name : {"task", "source", "metadata"}) {
      const toml::node* node = root.Take(name);
      if (node == nullptr) continue;
      std::ostringstream json;
      json << toml::json_formatter(*node);
      metadata[name] = ParseJson(json.str()).value_or(nullptr);
    }
    if (!metadata.empty()) task_.set_metadata_json(DumpJson(metadata));
  }

  double Seconds(const Section& section, std::string_view key, double fallback) const {
    const double seconds = section.Number(key, 0.01, kMostSeconds).value_or(fallback) * options_.timeout_multiplier();
    return options_.task_limits() || key == "build_timeout_sec" ? std::min(seconds, kMostSeconds) : 0;
  }

  // A task is untrusted, so it sees only the host's variables that the job names.
  Variables Expanded(const Section& section, Variables variables) const {
    for (auto& [name, value] : variables) {
      if (!IsVariableName(name)) section.Refuse("env", "has \"" + name.substr(0, 100) + "\", which is not a name");
      std::string_view inner = value;
      if (!absl::ConsumePrefix(&inner, "${") || !absl::ConsumeSuffix(&inner, "}")) continue;
      const size_t split = inner.find(":-");
      const std::string wanted(inner.substr(0, split));
      if (!IsVariableName(wanted)) continue;
      const bool is_passed = std::ranges::count(options_.pass_env(), wanted) > 0;
      const char* host_value = is_passed ? std::getenv(wanted.c_str()) : nullptr;
      if (host_value != nullptr) {
        value = ToValidUtf8(host_value);
      } else if (split != inner.npos) {
        value = std::string(inner.substr(split + 2));
      } else {
        section.Refuse(
            "env", absl::StrCat("takes ", name, " from $", wanted,
                                is_passed ? ", which is not set" : ", which the data set's pass_env does not list"));
      }
    }
    return variables;
  }

  // Returns its network.
  Hosts ReadMachine(const Section& environment, proto::TaskMachine& machine) {
    RefuseUnsupported(environment);
    const double cpus = environment.Number("cpus", 0.01, 4096).value_or(0);
    const int64_t memory = Megabytes(environment, "memory", 16);
    const int64_t disk = Megabytes(environment, "storage", 1);
    if (options_.task_limits()) {
      machine.set_cpus(cpus);
      machine.set_memory_mb(memory);
      machine.set_disk_mb(disk);
    }
    SetWorkdir(environment, environment.Text("workdir").value_or(""), machine);
    Assign(Expanded(environment, environment.TextsByName("env")), *machine.mutable_environment());
    machine.mutable_recipe()->set_timeout_seconds(Seconds(environment, "build_timeout_sec", kDefaultSeconds));
    *machine.mutable_recipe()->mutable_allow() = options_.allow();
    if (environment.Text("skills_dir"))
      harbor_.add_notes(environment.NameOf("skills_dir") + " stays in the image, and no agent is told of it");
    if (const Section check = environment.Table("healthcheck"); check.exists()) ReadHealthcheck(check, machine);
    const bool has_internet = environment.Flag("allow_internet").value_or(true);
    return AllowedHosts(environment).value_or(has_internet ? Hosts{"*"} : Hosts());
  }

  static void SetWorkdir(const Section& environment, const std::string& workdir, proto::TaskMachine& machine) {
    if (workdir.empty()) return;
    if (!workdir.starts_with('/') || !IsPlainPath(workdir)) environment.Refuse("workdir", "must be an absolute path");
    machine.set_workdir(AbsolutePath(workdir, "/"));
  }

  void ReadHealthcheck(const Section& section, proto::TaskMachine& machine) {
    Healthcheck check{.command = section.Text("command").value_or("")};
    if (check.command.empty()) section.Refuse("command", "is required");
    for (const auto& [key, value] : {std::pair{"interval_sec", &check.interval},
                                     {"timeout_sec", &check.timeout},
                                     {"start_period_sec", &check.start_period},
                                     {"start_interval_sec", &check.start_interval},
                                     {"retries", &check.retries}}) {
      *value = section.Number(key, 0, kMostSeconds).value_or(*value);
    }
    machine.set_healthcheck(AwaitHealth(check));
    NoteUnknownKeys(section);
  }

  // From `environment` and the task's folder `name`. False if they define no image.
  bool DefineImage(const Section& environment, const std::string& name, proto::TaskMachine& machine, Hosts& network) {
    const fs::path context = folder_ / name;
    const fs::path compose = context / "docker-compose.yaml";
    const bool has_dockerfile = Exists(context / "Dockerfile");
    std::string reference = environment.Text("docker_image").value_or("");
    if (Exists(compose)) {
      const absl::StatusOr<std::string> text = ReadTaskText(folder_, compose);
      const absl::StatusOr<MainService> service = text.ok() ? ParseCompose(*text, compose.string()) : text.status();
      reading_.status.Update(service.status());
      if (!service.ok()) return true;
      if (reference.empty() && !has_dockerfile) reference = service->image;
      if (machine.workdir().empty()) SetWorkdir(environment, service->workdir, machine);
      if (service->is_offline) network.clear();
      for (const auto& [key, value] : Expanded(environment, service->environment))
        machine.mutable_environment()->insert({key, value});
    }
    std::error_code error;
    const bool is_uploaded = name == "environment" && !has_dockerfile && !Exists(compose) &&
                             fs::is_directory(context, error) && !fs::is_empty(context, error);
    if (reference.empty() && !has_dockerfile) return false;
    proto::ImageRecipe& recipe = *machine.mutable_recipe();
    recipe.set_reference(reference);
    recipe.set_context(reference.empty() || is_uploaded ? context.string() : "");
    if (!recipe.context().empty()) reading_.status.Update(CheckInside(folder_, context));
    return true;
  }

  // Returns the network of the sandbox in which the verifier runs.
  Hosts ReadVerifierMachine(const Section& verifier, Hosts network) {
    const Section environment = verifier.Table("environment");
    const std::string mode = verifier.Choice("environment_mode", {"shared", "separate"})
                                 .value_or(environment.exists() ? "separate" : "shared");
    task_.set_shared_verifier(mode == "shared");
    if (task_.shared_verifier()) {
      if (environment.exists()) verifier.Refuse("environment", R"(needs environment_mode = "separate")");
      return network;
    }
    proto::TaskMachine& machine = *harbor_.mutable_verifier();
    if (environment.exists()) {
      network = ReadMachine(environment, machine);
    } else {
      machine = harbor_.agent();
      machine.clear_healthcheck();  // It waits for the agent's services, which this image may not have.
    }
    harbor_.set_tests_in_image(DefineImage(environment, "tests", machine, network));
    if (!harbor_.tests_in_image()) *machine.mutable_recipe() = harbor_.agent().recipe();
    NoteUnknownKeys(environment);
    return network;
  }

  void SetNetwork(const Hosts& setup, const Hosts& agent, const Hosts& verifier) {
    proto::TaskNetwork network;
    const auto open = [&](const Hosts& hosts, google::protobuf::RepeatedPtrField<std::string>& rules) {
      rules.Add(hosts.begin(), hosts.end());
      if (!hosts.empty()) rules.MergeFrom(options_.allow());
    };
    if (options_.network() == "task") {
      open(setup, *network.mutable_setup());
      open(agent, *network.mutable_agent());
    }
    if (options_.network() != "none") open(verifier, *network.mutable_verify());
    if (network.ByteSizeLong() > 0) *task_.mutable_network() = std::move(network);
  }

  // Empty for root. A sandbox has one user, so all that a name can bring is its home.
  Variables UserVariables(const Section& section) {
    const toml::node* node = section.Take("user");
    const std::string user =
        node != nullptr && node->is_integer() ? absl::StrCat(**node->as_integer()) : section.Text("user").value_or("");
    const std::string name = user.substr(0, user.find(':'));
    if (name.empty() || name == "root" || name == "0") return {};
    harbor_.add_notes(section.NameOf("user") + " runs as the sandbox's only user, who owns every file");
    if (absl::ascii_isdigit(name[0])) return {};
    return {{"USER", name}, {"HOME", "/home/" + name}};
  }

  void ReadUsers(const Section& agent, const Section& verifier) {
    Variables of_verifier = UserVariables(verifier);
    for (const auto& [name, value] : UserVariables(agent)) {
      const bool is_new = harbor_.mutable_agent()->mutable_environment()->insert({name, value}).second;
      if (is_new && task_.shared_verifier()) of_verifier.emplace(name, name == "HOME" ? "/root" : "root");
    }
    Assign(of_verifier, *harbor_.mutable_verify_environment());
  }

  static void RefuseOtherService(const Section& section) {
    if (section.Text("service").value_or("main") != "main")
      section.Refuse("service", "names a second service, which is not supported: a task has one sandbox");
  }

  void ReadCollectors(const Section& verifier) {
    for (const Section& hook : verifier.Tables("collect")) {
      RefuseOtherService(hook);
      if (!task_.shared_verifier()) verifier.Refuse("collect", "is supported only with the shared verifier");
      const std::string command = hook.Text("command").value_or("");
      if (command.empty()) hook.Refuse("command", "is required");
      absl::StrAppend(task_.mutable_verify(), "timeout ", hook.Number("timeout_sec", 0, kMostSeconds).value_or(60),
                      " bash -c ", ShellWord(command), "\n");
    }
  }

  void ReadArtifacts(const Section& root) {
    std::vector<std::string> sources = {"/logs/artifacts"};
    for (const Section& artifact : root.Tables("artifacts", &sources)) {
      RefuseOtherService(artifact);
      sources.push_back(artifact.Text("source").value_or(""));
      for (const std::string& pattern : artifact.Texts("exclude").value_or(std::vector<std::string>())) {
        const std::string_view depth = pattern.starts_with("./") ? "/" : "/**/";
        if (IsPlainPath(pattern)) harbor_.add_artifact_excludes(absl::StrCat(sources.back(), depth, pattern));
      }
    }
    const PathSet kept_apart({"/tests", "/proc", "/sys", "/dev"});
    for (const std::string& source : sources) {
      if (!IsPlainPath(source) || absl::StrContains(absl::StrCat("/", source, "/"), "/../")) {
        root.Refuse("artifacts", R"(needs a path without ".." as each source)");
      } else if (harbor_.has_verifier() && source.starts_with('/') &&
                 kept_apart.MayCoverBelow(AbsolutePath(source, "/"))) {
        root.Refuse("artifacts", "has " + source + ", which a separate verifier never takes from the agent");
      }
      task_.add_artifacts(source);
    }
  }

  // A file, so that no value is shown with the oracle's command. Only the oracle needs these, so a variable that is
  // missing is its failure and not the task's.
  void ReadSolutionEnvironment(const Section& solution) {
    const Variables given = solution.TextsByName("env");
    const absl::Status earlier = std::exchange(reading_.status, {});
    std::string script = "export DEBIAN_FRONTEND=noninteractive\n";
    for (const auto& [name, value] : Expanded(solution, given))
      absl::StrAppend(&script, "export ", name, "=", ShellWord(value), "\n");
    if (const absl::Status missing = std::exchange(reading_.status, earlier); !missing.ok())
      script = absl::StrCat("echo ", ShellWord(ToValidUtf8(missing.message())), "; false\n");
    proto::TaskFile& file = *harbor_.add_solution_files();
    file.set_path(".environment");
    file.set_text(script);
  }

  const fs::path& folder_;
  const proto::Job::DataSet& options_;
  proto::Task& task_;
  proto::HarborTask& harbor_;
  Reading reading_;
};

}  // namespace

absl::Status ReadConfig(const fs::path& folder, const proto::Job::DataSet& options, proto::Task& task) {
  return ConfigReader(folder, options, task).Read();
}

}  // namespace baton::harbor
