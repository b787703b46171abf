#include "tools/image/commands.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/dockerfile/build.h"
#include "sandbox/image/store.h"
#include "sandbox/oci/reference.h"
#include "sandbox/requests.h"
#include "sandbox/stop_signals.h"
#include "tools/sandbox/installation.h"

namespace baton::image {
namespace {

void Say(std::string_view line) { absl::FPrintF(stderr, "baton: %s\n", EscapeForTerminal(line)); }

absl::Status Print(bool json, const Json& document, const std::string& text) {
  absl::PrintF("%s", json ? DumpJson(document, 2) + "\n" : EscapeForTerminal(text));
  return std::fflush(stdout) == 0 ? absl::OkStatus() : ErrnoError("cannot write to standard output");
}

Json Describe(const std::string& name, const FoundImage& found) {
  const auto list = [](const auto& texts) { return std::vector<std::string>(texts.begin(), texts.end()); };
  const proto::Image& image = found.image;
  return {{"name", name.empty() ? Json() : Json(name)},
          {"id", found.id},
          {"layers", list(image.layers())},
          {"environment", list(image.environment())},
          {"folder", image.folder()},
          {"entry_point", list(image.entry_point())},
          {"command", list(image.command())}};
}

absl::StatusOr<absl::Duration> ParseGrace(std::string_view text) {
  const bool is_days = text.ends_with('d');
  absl::Duration grace;
  double days = 0;
  const bool parsed =
      is_days ? absl::SimpleAtod(absl::StripSuffix(text, "d"), &days) : absl::ParseDuration(text, &grace);
  if (!parsed || !(days >= 0) || grace < absl::ZeroDuration())
    return BadInput("--grace ", text, " is not a duration such as 0, 30m, 12h or 7d");
  return is_days ? absl::Hours(24 * days) : grace;
}

absl::StatusOr<dockerfile::BuildOptions> ToBuildOptions(const BuildArguments& given) {
  dockerfile::BuildOptions options{.context = given.context,
                                   .file = given.file,
                                   .target = given.target,
                                   .uses_cache = !given.no_cache,
                                   .allow = given.allow,
                                   .memory_bytes = given.memory_bytes};
  for (const std::string& argument : given.arguments) {
    const size_t equals = argument.find('=');
    if (equals == 0 || ValidUtf8Prefix(argument) < argument.size())
      return BadInput("--build-arg ", argument, " is not NAME=VALUE in UTF-8");
    if (equals != argument.npos) {
      options.arguments[argument.substr(0, equals)] = argument.substr(equals + 1);
    } else if (const char* value = std::getenv(argument.c_str())) {
      options.arguments[argument] = value;
    }
  }
  if (options.allow.empty() && !given.no_network) options.allow = {"*"};
  if (options.memory_bytes == 0) options.memory_bytes = FindMemoryLimit().bytes / 4 * 3;
  proto::SandboxSpec spec;
  spec.mutable_limits()->set_memory_bytes(options.memory_bytes);
  spec.mutable_network()->mutable_allow()->Add(options.allow.begin(), options.allow.end());
  RETURN_IF_ERROR(sandbox::ResolveSpec(spec).status());
  options.progress.say = Say;
  options.show_output = [](std::string_view lines) { absl::FPrintF(stderr, "%s", EscapeForTerminal(lines)); };
  return options;
}

}  // namespace

absl::Status BuildCommand(const BuildArguments& arguments, bool json) {
  for (const std::string& name : arguments.names) RETURN_IF_ERROR(oci::CheckImageName(name));
  ASSIGN_OR_RETURN(dockerfile::BuildOptions options, ToBuildOptions(arguments));
  sandbox::StopSignals stop_signals;
  absl::Mutex signals_mutex;
  options.progress.cancelled = [&] {
    const absl::MutexLock lock(signals_mutex);
    return stop_signals.Await() != 0;
  };
  ASSIGN_OR_RETURN(const sandbox::Platform platform, WithContext(sandbox::Platform::Open(sandbox::InstalledPlatform()),
                                                                 "cannot run sandboxes (see `baton doctor`)"));
  for (const container::Shortcoming& shortcoming : platform.host->Shortcomings()) {
    // Only the default gives way: rules that were asked for fail at the first RUN.
    if (shortcoming.limit != "network" || !arguments.allow.empty() || arguments.no_network) continue;
    Say(shortcoming.problem + " " + shortcoming.remedy);
    options.allow.clear();
  }
  const absl::StatusOr<dockerfile::Built> built = dockerfile::Build(platform, options);
  RETURN_IF_ERROR(options.progress.Check());
  RETURN_IF_ERROR(built.status());
  for (const std::string& name : arguments.names) {
    RETURN_IF_ERROR(platform.images->Tag(name, built->found.id));
    Say("built " + oci::ParseReference(name)->Familiar());
  }
  Json document = Describe(oci::ParseReference(arguments.names.front())->Familiar(), built->found);
  Json& steps = document["steps"] = Json::array();
  for (const dockerfile::BuiltStep& step : built->steps) {
    steps.push_back({{"line", step.line}, {"instruction", step.instruction}, {"cached", step.was_cached}});
  }
  return Print(json, document, built->found.id + "\n");
}

absl::Status ImportCommand(const std::string& source, oci::ImportOptions options, bool json) {
  ASSIGN_OR_RETURN(const auto store, Store::Open(Store::DefaultLocation()));
  options.progress.say = Say;
  ASSIGN_OR_RETURN(const oci::Imported imported, oci::Import(*store, source, options));
  Say(imported.name.empty() ? "the image has no name, so `baton image gc` will collect it; --name gives it one"
                            : "imported " + imported.name);
  Json document = Describe(imported.name, imported.found);
  document["reused_layers"] = imported.reused_layers;
  return Print(json, document, imported.found.id + "\n");
}

absl::Status ListCommand(bool json) {
  ASSIGN_OR_RETURN(const auto store, Store::Open(Store::DefaultLocation()));
  ASSIGN_OR_RETURN(std::vector<ListedImage> images, store->List());
  std::ranges::sort(images, {}, &ListedImage::name);
  int width = 4;
  for (const ListedImage& listed : images) width = std::max<int>(width, listed.name.size());
  Json rows = Json::array();
  std::string table = absl::StrFormat("%-*s  %-12s  %6s  %10s\n", width, "NAME", "ID", "LAYERS", "SIZE");
  for (const ListedImage& listed : images) {
    rows.emplace_back(Describe(listed.name, listed.found))["bytes"] = listed.bytes;
    absl::StrAppendFormat(&table, "%-*s  %-12s  %6d  %10s\n", width, listed.name, listed.found.id.substr(7, 12),
                          listed.found.image.layers_size(), ByteSizeText(listed.bytes));
  }
  return Print(json, {{"images", rows}}, table);
}

absl::Status RemoveCommand(const std::vector<std::string>& names, bool json) {
  ASSIGN_OR_RETURN(const auto store, Store::Open(Store::DefaultLocation()));
  const auto unknown = [](const std::string& name) {
    return BadInput("no image has the name \"", name, "\"; `baton image list` shows those there are");
  };
  // A mistyped name leaves the others as they are, and a damaged image can still be removed.
  for (const std::string& name : names) {
    absl::Status found = store->Find(name).status();
    if (absl::IsNotFound(found) || name.starts_with("sha256:")) return unknown(name);
    if (absl::IsInvalidArgument(found)) return found;
  }
  std::string text;
  for (const std::string& name : names) {
    if (const absl::Status status = store->Untag(name); !absl::IsNotFound(status)) RETURN_IF_ERROR(status);
    absl::StrAppend(&text, "removed ", name, "\n");
  }
  return Print(json, {{"removed", names}}, text);
}

absl::Status CollectCommand(const std::string& grace, bool json) {
  ASSIGN_OR_RETURN(const absl::Duration spared, ParseGrace(grace));
  ASSIGN_OR_RETURN(const auto store, Store::Open(Store::DefaultLocation()));
  ASSIGN_OR_RETURN(const Collected gone, store->Collect(spared));
  return Print(json, {{"images", gone.images}, {"layers", gone.layers}, {"bytes", gone.bytes}},
               absl::StrCat("images collected: ", gone.images, "; layers: ", gone.layers,
                            "; freed: ", ByteSizeText(gone.bytes), "\n"));
}

}  // namespace baton::image
