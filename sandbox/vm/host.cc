#include "sandbox/vm/host.h"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/image/scratch.h"

namespace baton::vm {
namespace {

// With KVM a boot takes about a second. Where /dev/kvm is itself emulated, it opens, and a guest then crawls.
constexpr absl::Duration kTrialPatience = absl::Seconds(6);
constexpr absl::Duration kBootPatience = absl::Minutes(5);

// A setting that is on unless it is "0".
bool IsOn(const char* name) { return image::Setting(name) != "0"; }

}  // namespace

absl::Status Host::CheckConfinable() const {
  if (options_.containers != nullptr) return absl::OkStatus();
  return BadInput(
      "virtual machines need containers to confine QEMU, and this machine refuses them; see `baton doctor`");
}

absl::Status Host::TryKvm(const Runtime& runtime, network::Relay& relay) {
  if (::access("/dev/kvm", R_OK | W_OK) != 0) return ErrnoError("cannot use /dev/kvm");
  ASSIGN_OR_RETURN(const sandbox::Lease lease, sandbox::Lease::Create({}));
  ASSIGN_OR_RETURN(
      Plan plan, Plan::Make(runtime, {.limits = {.memory_bytes = 64 << 20, .disk_bytes = 1 << 20}, .with_kvm = true}));
  Machine trial({.home = {*options_.containers, {relay, lease}}});
  if (trial.Boot(std::move(plan), kTrialPatience, [] { return false; }).ok()) return absl::OkStatus();
  return absl::UnavailableError("a trial boot with /dev/kvm did not finish in " + absl::FormatDuration(kTrialPatience));
}

// The trial's outcome is kept until the host's next boot.
absl::StatusOr<bool> Host::ChooseKvm(const Runtime& runtime, network::Relay& relay) {
  const std::string asked = image::Setting("BATON_VM_ACCELERATOR");
  if (asked == "kvm" || asked == "emulation") return asked == "kvm";
  if (!asked.empty()) return BadInput("BATON_VM_ACCELERATOR is \"", asked, "\", not kvm or emulation");
  const std::string key = absl::StrCat(runtime.name(), " ", ::access("/dev/kvm", R_OK | W_OK));
  ASSIGN_OR_RETURN(
      const Pin trial,
      runtime.cache().Obtain(Sha256Hex(key), "trial", [&](const fs::path& folder) -> absl::StatusOr<int64_t> {
        RETURN_IF_ERROR(WriteFileAtomically(folder / "problem", TryKvm(runtime, relay).message()));
        return 0;
      }));
  ASSIGN_OR_RETURN(const std::string problem, ReadFile(trial->folder() / "problem"));
  if (!problem.empty()) {
    std::cerr << "baton: warning: virtual machines are emulated, and many times slower than with KVM: " << problem
              << '\n';
  }
  return problem.empty();
}

absl::StatusOr<bool> Host::Prepare(network::Relay& relay) {
  RETURN_IF_ERROR(CheckConfinable());
  const absl::MutexLock lock(mutex_);
  if (runtime_ != nullptr) return has_kvm_;
  ASSIGN_OR_RETURN(std::unique_ptr<Runtime> runtime,
                   Runtime::Open(options_.guest_program.parent_path() / "baton-vm-setup", options_.guest_program));
  ASSIGN_OR_RETURN(has_kvm_, ChooseKvm(*runtime, relay));
  runtime_ = std::move(runtime);
  return has_kvm_;
}

absl::StatusOr<Plan> Host::MakePlan(network::Relay& relay, Wishes wishes) {
  ASSIGN_OR_RETURN(wishes.with_kvm, Prepare(relay));
  absl::ReleasableMutexLock lock(mutex_);
  const Runtime& runtime = *runtime_;
  lock.Release();
  return Plan::Make(runtime, std::move(wishes));
}

Machine::Parts Host::PartsFor(const Order& order) {
  const Wishes wishes{.kind = order.spec.backend() == "microvm" ? Boot::Kind::kMicro
                              : order.spec.disk().empty()       ? Boot::Kind::kFromLayers
                                                                : Boot::Kind::kOwnDisk,
                      .limits = order.limits,
                      .layers = order.layers,
                      .own_disk = order.spec.disk(),
                      .merge_pages = order.spec.merge_pages(),
                      .shares_layers = IsOn("BATON_VM_SHARED_LAYERS")};
  return {.home = {*options_.containers,
                   {order.relay, order.lease, order.files.socket},
                   order.files.machine,
                   order.time_to_live},
          .shelf = order.shelf,
          .spec = order.spec,
          .plan = [this, &relay = order.relay, wishes] { return MakePlan(relay, wishes); }};
}

// It has no network, and none of the sandbox's share of the processors, since others wait for it.
absl::StatusOr<int64_t> Host::MakeTemplate(const Order& order, const std::function<bool()>& cancelled,
                                           const fs::path& folder) {
  ASSIGN_OR_RETURN(const sandbox::Lease lease, sandbox::Lease::Create({}));
  proto::SandboxSpec spec = order.spec;
  spec.clear_network();
  Machine::Parts parts = PartsFor({spec, order.limits, order.time_to_live, order.layers, order.relay, lease});
  ASSIGN_OR_RETURN(Plan plan, parts.plan());
  plan.wishes.limits.cpus = 0;
  plan.wishes.limits.cpu_class = container::CpuClass::kNormal;
  Machine machine(std::move(parts));
  RETURN_IF_ERROR(machine.Boot(std::move(plan), kBootPatience, cancelled));
  return machine.SaveAsTemplate(folder);
}

absl::StatusOr<std::unique_ptr<sandbox::Enclosure>> Host::Start(const Order& order,
                                                                const std::function<bool()>& cancelled) {
  RETURN_IF_ERROR(CheckConfinable());
  Machine::Parts parts = PartsFor(order);
  ASSIGN_OR_RETURN(Plan plan, parts.plan());
  if (!order.files.machine.empty()) RETURN_IF_ERROR(CreateFolders(order.files.machine));
  auto machine = std::make_unique<Machine>(std::move(parts));
  if (!IsOn("BATON_VM_TEMPLATES")) {
    RETURN_IF_ERROR(machine->Boot(std::move(plan), kBootPatience, cancelled));
    return machine;
  }
  const std::string key = Sha256Hex(plan.fingerprint + plan.runtime->boot_files().string());
  ASSIGN_OR_RETURN(const Pin booted, plan.runtime->cache().Obtain(key, "template", [&](const fs::path& folder) {
    return MakeTemplate(order, cancelled, folder);
  }));
  RETURN_IF_ERROR(machine->StartFromTemplate(std::move(plan), booted->folder()));
  return machine;
}

absl::StatusOr<std::unique_ptr<sandbox::Enclosure>> Host::Fork(const Order& order, const proto::SavedMachine& original,
                                                               const BlobStore& blobs) {
  RETURN_IF_ERROR(CheckConfinable());
  Machine::Parts parts = PartsFor(order);
  ASSIGN_OR_RETURN(Plan plan, parts.plan());
  if (!order.files.machine.empty()) RETURN_IF_ERROR(CreateFolders(order.files.machine));
  auto machine = std::make_unique<Machine>(std::move(parts));
  RETURN_IF_ERROR(machine->Fork(std::move(plan), original, blobs));
  return machine;
}

absl::StatusOr<std::unique_ptr<sandbox::Enclosure>> Host::Adopt(const Order& order, const proto::SandboxState& state) {
  RETURN_IF_ERROR(CheckConfinable());
  auto machine = std::make_unique<Machine>(PartsFor(order));
  RETURN_IF_ERROR(machine->Adopt(state));
  return machine;
}

}  // namespace baton::vm
