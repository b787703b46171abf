#include "tools/launcher/image_maker.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/memory.h"
#include "base/path_set.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "sandbox/dockerfile/build.h"
#include "sandbox/oci/import.h"
#include "sandbox/oci/reference.h"
#include "sandbox/root.h"

namespace baton {
namespace {

constexpr char kStoredBaseImage[] = "baton/task:base";
constexpr int64_t kDiskReserveBytes = 256 << 20;
constexpr off_t kShownLogBytes = 1500;
constexpr absl::Duration kStopAllowance = absl::Seconds(10);

std::string TaskImageName(std::string_view ingredients) { return "baton/task:" + Sha256Hex(ingredients).substr(0, 32); }

std::string DockerfileWord(std::string_view text) {
  std::string word = "\"";
  for (const char c : text) absl::StrAppend(&word, c == '"' || c == '\\' || c == '$' ? "\\" : "", std::string(1, c));
  return word + '"';
}

// The builder's last line is the cause, and those before it are the output that led there.
std::string BuildFailure(int log, bool timed_out, double seconds) {
  ::lseek(log, std::max<off_t>(0, ::lseek(log, 0, SEEK_END) - kShownLogBytes), SEEK_SET);
  const std::string tail = ToValidUtf8(absl::StripAsciiWhitespace(ReadAll(log).value_or("")));
  const size_t last = tail.rfind('\n') + 1;
  const std::string cause = timed_out ? absl::StrCat("it took more than its build_timeout_sec of ", seconds)
                                      : std::string(absl::StripPrefix(tail.substr(last), "baton: "));
  return std::string(absl::StripAsciiWhitespace(absl::StrCat(cause, "\n", tail.substr(0, last))));
}

}  // namespace

ImageMaker::Totals ImageMaker::totals() const {
  const absl::MutexLock lock(mutex_);
  return totals_;
}

int64_t ImageMaker::FreeBytes() const {
  fs::path folder = store_.location();
  if (!folder.is_absolute()) return INT64_MAX;
  std::error_code error;
  while (!fs::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  const fs::space_info space = fs::space(folder, error);
  return error ? INT64_MAX : static_cast<int64_t>(space.available);
}

absl::StatusOr<NamedImage> ImageMaker::Get(const proto::TaskMachine& machine, bool may_work) {
  const proto::ImageRecipe& recipe = machine.recipe();
  const bool is_fetched = !recipe.reference().empty();
  ASSIGN_OR_RETURN(NamedImage image, is_fetched ? Fetch(recipe.reference(), may_work, /*is_base=*/false)
                                                : FromDockerfile(recipe, may_work));
  const std::string folder = AbsolutePath(image.found.image.folder(), "/");
  const bool has_files = is_fetched && !recipe.context().empty();
  if (!has_files && (machine.workdir().empty() || machine.workdir() == folder)) return image;
  proto::TaskMachine derived = machine;
  if (!has_files) derived.mutable_recipe()->clear_context();
  if (derived.workdir().empty()) derived.set_workdir(folder);
  return Derive(image.found.id, derived, may_work);
}

absl::StatusOr<NamedImage> ImageMaker::Fetch(const std::string& reference, bool may_work, bool is_base) {
  ASSIGN_OR_RETURN(const oci::Reference parsed, oci::ParseReference(reference));
  if (parsed.Familiar() == absl::StrCat(sandbox::kBaseImage, ":latest")) {
    // It is a folder of this installation, which a build puts in the store, once for all that start from it.
    return Ensure(kStoredBaseImage, may_work, /*is_stale=*/is_base, /*is_base=*/true,
                  [&] { return Build(kStoredBaseImage, {}, absl::StrCat("FROM ", sandbox::kBaseImage)); });
  }
  RETURN_IF_ERROR(oci::CheckImageName(reference));
  return Ensure(parsed.Familiar(), may_work, /*is_stale=*/false, is_base, [&]() -> absl::Status {
    RETURN_IF_ERROR(oci::Pull(store_, reference, {}).status());
    const absl::MutexLock lock(mutex_);
    ++totals_.fetched;
    return absl::OkStatus();
  });
}

absl::StatusOr<NamedImage> ImageMaker::FromDockerfile(const proto::ImageRecipe& recipe, bool may_work) {
  ASSIGN_OR_RETURN(const std::string digest, dockerfile::ContextDigest(recipe.context()));
  const std::string name = TaskImageName(digest);
  return Ensure(name, may_work, rebuild_, /*is_base=*/false, [&]() -> absl::Status {
    // Builds that start side by side would each fetch a base that they share.
    ASSIGN_OR_RETURN(const std::vector<std::string> bases, dockerfile::BaseImages(recipe.context()));
    for (const std::string& base : bases) {
      RETURN_IF_ERROR(
          WithContext(Fetch(base, /*may_work=*/true, /*is_base=*/true).status(), recipe.context() + "/Dockerfile"));
    }
    return Build(name, recipe, "");
  });
}

// Adds the working directory, and the context's files in it.
absl::StatusOr<NamedImage> ImageMaker::Derive(const std::string& base, const proto::TaskMachine& machine,
                                              bool may_work) {
  std::string text = absl::StrCat("FROM ", base, "\nWORKDIR ", DockerfileWord(machine.workdir()), "\n");
  if (const std::string& context = machine.recipe().context(); !context.empty()) {
    ASSIGN_OR_RETURN(const std::string digest, dockerfile::ContextDigest(context));
    absl::StrAppend(&text, "COPY . .\n# ", digest, "\n");
  }
  const std::string name = TaskImageName(text);
  return Ensure(name, may_work, /*is_stale=*/false, /*is_base=*/false,
                [&] { return Build(name, machine.recipe(), text); });
}

absl::StatusOr<NamedImage> ImageMaker::Ensure(const std::string& name, bool may_work, bool is_stale, bool is_base,
                                              Work work) {
  absl::StatusOr<image::FoundImage> found =
      is_stale ? absl::NotFoundError("it is to be made again") : store_.Find(name);
  if (may_work && (absl::IsNotFound(found.status()) || absl::IsDataLoss(found.status()))) {
    const absl::Status status = Once(name, [&]() -> absl::Status {
      if (const auto earlier = store_.Find(name); earlier.ok()) RETURN_IF_ERROR(CountLayers(earlier->image, nullptr));
      RETURN_IF_ERROR(FreeBytes() < kDiskReserveBytes ? absl::ResourceExhaustedError("no room") : work());
      ASSIGN_OR_RETURN(const image::FoundImage made, store_.Find(name));
      return CountLayers(made.image, is_base ? &Totals::base_bytes : &Totals::own_bytes);
    });
    if (!status.ok() && FreeBytes() < kDiskReserveBytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the image store ", store_.location(), " has less than ", ByteSizeText(kDiskReserveBytes),
                       " free; make room or move it with $BATON_IMAGE_STORE. The finished images are kept"));
    }
    // A registry's limit on requests has the same code as a full disk.
    if (!status.ok()) return absl::AbortedError(status.message());
    found = store_.Find(name);
  }
  RETURN_IF_ERROR(found.status());
  if (!may_work || is_base) RETURN_IF_ERROR(CountLayers(found->image, nullptr));
  return NamedImage{name, *std::move(found)};
}

absl::Status ImageMaker::Once(const std::string& name, Work work) {
  std::promise<absl::Status> outcome;
  std::shared_future<absl::Status> attempt = outcome.get_future();
  bool is_first = false;
  {
    const absl::MutexLock lock(mutex_);
    const auto [entry, is_new] = attempts_.try_emplace(name, attempt);
    attempt = entry->second;
    is_first = is_new;
  }
  if (is_first) outcome.set_value(work());
  return attempt.get();
}

// In a process of its own, which can be stopped at its deadline and must open the platform before it has threads.
// Without `dockerfile`, the context has one.
absl::Status ImageMaker::Build(const std::string& name, const proto::ImageRecipe& recipe,
                               const std::string& dockerfile) {
  const ScratchFolder scratch;
  const fs::path context = recipe.context().empty() ? scratch.path() : fs::path(recipe.context());
  std::vector<std::string> argv = {SiblingProgram("baton-image"), "image", "build", context, "--name", name};
  if (!dockerfile.empty()) {
    argv.insert(argv.end(), {"--file", scratch.path() / "Dockerfile"});
    RETURN_IF_ERROR(WriteFileAtomically(argv.back(), dockerfile));
  }
  if (!recipe.allow().empty()) argv.emplace_back("--allow=*");
  for (const std::string& rule : recipe.allow()) argv.push_back("--allow=" + rule);
  const UniqueFd log(::memfd_create("build-log", MFD_CLOEXEC));
  ASSIGN_OR_RETURN(Subprocess builder,
                   Subprocess::Spawn({.argv = argv, .stdout_fd = log.get(), .stderr_fd = log.get()}));
  const double seconds = recipe.timeout_seconds();
  const std::optional<int> exit_code = builder.Wait(seconds > 0 ? absl::Seconds(seconds) : absl::InfiniteDuration());
  if (!exit_code) {
    builder.Signal(SIGTERM);
    builder.Wait(kStopAllowance);
  }
  if (exit_code != 0) {
    return absl::AbortedError(absl::StrCat("cannot build ", exit_code ? "" : context.string() + ": ",
                                           BuildFailure(log.get(), !exit_code, seconds)));
  }
  const absl::MutexLock lock(mutex_);
  if (name != kStoredBaseImage) ++totals_.built;
  return absl::OkStatus();
}

// With null `bytes`, the layers were there before.
absl::Status ImageMaker::CountLayers(const proto::Image& image, int64_t Totals::* bytes) {
  for (const std::string& layer : image.layers()) {
    if (const absl::MutexLock lock(mutex_); !known_layers_.insert(layer).second || bytes == nullptr) continue;
    ASSIGN_OR_RETURN(const int64_t size, store_.LayerBytes(layer));
    const absl::MutexLock lock(mutex_);
    totals_.*bytes += size;
  }
  return absl::OkStatus();
}

}  // namespace baton
