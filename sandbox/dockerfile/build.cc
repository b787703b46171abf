#include "sandbox/dockerfile/build.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/host_name.h"
#include "base/status.h"
#include "sandbox/dockerfile/copy.h"
#include "sandbox/dockerfile/ignore_file.h"
#include "sandbox/dockerfile/plan.h"
#include "sandbox/dockerfile/run_step.h"
#include "sandbox/oci/import.h"
#include "sandbox/oci/layer_cache.h"
#include "sandbox/oci/reference.h"
#include "sandbox/oci/tar.h"
#include "sandbox/root.h"

namespace baton::dockerfile {
namespace {

constexpr uint64_t kMaxDockerfileBytes = 1 << 20;
constexpr char kStepFormat[] = "1";  // Change it whenever the same step would come to give another layer.

// A named image cannot refer to a folder of this machine. This one never changes once it is there.
absl::StatusOr<proto::Image> StoreBaseImage(const sandbox::Platform& platform) {
  ASSIGN_OR_RETURN(proto::Image image, sandbox::FindImage(*platform.images, platform.base_image, ""));
  const UniqueFd folder(::open(platform.base_image.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat info{};
  if (::fstat(folder.get(), &info) != 0) return ErrnoError("cannot open " + platform.base_image.string());
  oci::Hasher hasher;
  hasher.Add(absl::StrCat(HostName(), " ", info.st_ino, " ", info.st_ctime, " ", platform.base_image.string()));
  ASSIGN_OR_RETURN(const oci::CachedLayer layer,
                   oci::FindOrMakeLayer(*platform.images, "base", hasher.Digest(), /*refresh=*/false,
                                        [&] { return platform.images->AddFolder(folder.get(), {}); }));
  image.set_layers(0, layer.id);
  return image;
}

class ImageBuilder {
 public:
  ImageBuilder(const sandbox::Platform& platform, const BuildOptions& options, const Plan& plan, oci::FileTree context)
      : platform_(platform), options_(options), plan_(plan), context_(std::move(context)) {}

  absl::StatusOr<Built> Build() && {
    for (const Stage& stage : plan_.stages) {
      states_.emplace_back();
      if (!stage.is_needed) continue;
      for (const Instruction& instruction : stage.instructions) {
        std::string text = instruction.Text();
        absl::RemoveExtraAsciiWhitespace(&text);
        options_.progress.say(absl::StrCat("line ", instruction.line, ": ", text));
        RETURN_IF_ERROR(options_.progress.Check());
        RETURN_IF_ERROR(AtLine(instruction, Apply(instruction, stage, states_.back())));
      }
    }
    proto::Image& image = built_.found.image = states_.back().ToImage();
    if (image.layers().empty()) {
      ASSIGN_OR_RETURN(*image.add_layers(), platform_.images->AddArchive(oci::WriteTar({{"", oci::Entry{}}})));
    }
    ASSIGN_OR_RETURN(built_.found.id, platform_.images->AddImage(image));
    return std::move(built_);
  }

 private:
  absl::Status Apply(const Instruction& instruction, const Stage& stage, StageState& state) {
    const std::string& keyword = instruction.keyword;
    if (keyword == "RUN") return Run(instruction, state);
    if (keyword == "COPY" || keyword == "ADD") return Copy(instruction, state);
    if (keyword == "WORKDIR") return EnterFolder(instruction, state);
    if (keyword == "ENV") return state.SetEnvironment(instruction);
    if (keyword == "ARG")
      return DeclareArguments(instruction, options_.arguments, plan_.arguments, state.Scope(), state.arguments);
    if (keyword == "SHELL") state.shell = *instruction.list;
    if (keyword == "CMD" || keyword == "ENTRYPOINT") state.SetCommand(instruction);
    if (keyword == "FROM") {
      ASSIGN_OR_RETURN(state, FindSource(stage.base, stage.platform, /*by_number=*/false));
      state.has_own_command = false;
    }
    return absl::OkStatus();
  }

  // Never a folder of this machine, which a Dockerfile has no business reading.
  absl::StatusOr<StageState> FindSource(const std::string& name, const std::string& platform, bool by_number) {
    if (const std::optional<size_t> stage = FindStage(plan_, states_.size() - 1, name, by_number))
      return states_[*stage];
    if (name == "scratch") return StageState();
    std::string stored = name;
    if (!oci::IsDigest(name)) {
      ASSIGN_OR_RETURN(const oci::Reference reference, oci::ParseReference(name));
      stored = reference.Familiar();
    }
    if (stored == absl::StrCat(sandbox::kBaseImage, ":latest")) {
      ASSIGN_OR_RETURN(proto::Image base, StoreBaseImage(platform_));
      return StageState::From(std::move(base));
    }
    if (stored.starts_with("cache/")) return BadInput("the name ", name, " is reserved");
    // The store has one image for a name, and a RUN step can start only this machine's programs.
    if (!platform.empty() && !platform.starts_with("linux/amd64"))
      return BadInput("--platform=", platform, " is not supported; only linux/amd64 is");
    absl::StatusOr<image::FoundImage> found = platform_.images->Find(stored);
    if (absl::IsNotFound(found.status())) {
      if (oci::IsDigest(name)) return BadInput("the store has no image ", name);
      oci::ImportOptions pull{.progress = options_.progress};
      if (!platform.empty()) pull.platform = platform;
      ASSIGN_OR_RETURN(oci::Imported imported, oci::Pull(*platform_.images, name, pull));
      found = std::move(imported.found);
    }
    RETURN_IF_ERROR(found.status());
    if (std::ranges::any_of(found->image.layers(), [](const std::string& layer) { return layer.starts_with('/'); }))
      return BadInput(name, " is a snapshot without a name, which rests on a folder of this machine");
    return StageState::From(std::move(found->image));
  }

  absl::StatusOr<oci::FileTree> FilesOf(const StageState& state) {
    ASSIGN_OR_RETURN(sandbox::Root root, sandbox::Root::Acquire(platform_, state.image));
    return oci::FileTree::OfLayers(held_.emplace_back(std::move(root)).folders());
  }

  absl::Status AddLayer(const Instruction& instruction, StageState& state, oci::Hasher& hasher,
                        absl::FunctionRef<absl::StatusOr<std::string>()> make) {
    if (state.image.layers_size() >= sandbox::kMaxLayers)
      return BadInput("an image has at most ", sandbox::kMaxLayers, " layers; join some steps");
    hasher.AddField(kStepFormat);
    hasher.AddField(instruction.Text());
    for (const std::string& layer : state.image.layers()) hasher.AddField(layer);
    ASSIGN_OR_RETURN(const oci::CachedLayer layer,
                     oci::FindOrMakeLayer(*platform_.images, "step", hasher.Digest(), !options_.uses_cache, make));
    if (layer.was_cached) options_.progress.say("  cached");
    state.image.add_layers(layer.id);
    built_.steps.push_back({instruction.line, instruction.Text(), layer.was_cached});
    return absl::OkStatus();
  }

  absl::Status AddFiles(const Instruction& instruction, StageState& state, const NewLayer& layer) {
    if (layer.empty()) return absl::OkStatus();
    oci::Hasher hasher;
    RETURN_IF_ERROR(layer.AddTo(hasher, options_.progress));
    return AddLayer(instruction, state, hasher, [&] { return platform_.images->AddArchive(layer.Archive()); });
  }

  absl::Status Run(const Instruction& instruction, StageState& state) {
    ASSIGN_OR_RETURN(oci::FileTree files, FilesOf(state));
    ASSIGN_OR_RETURN(RunStep step, RunStep::Prepare(instruction, state, files, options_));
    oci::Hasher hasher;
    step.AddTo(hasher);
    return AddLayer(instruction, state, hasher, [&] { return step.Run(platform_, options_); });
  }

  absl::Status Copy(const Instruction& instruction, StageState& state) {
    ASSIGN_OR_RETURN(oci::FileTree files, FilesOf(state));
    NewLayer layer(files);
    if (const std::optional<std::string> from = instruction.Flag("from")) {
      ASSIGN_OR_RETURN(const StageState other, FindSource(*from, "", /*by_number=*/true));
      ASSIGN_OR_RETURN(oci::FileTree sources, FilesOf(other));
      RETURN_IF_ERROR(layer.Copy(instruction, state, sources, *from));
    } else {
      RETURN_IF_ERROR(layer.Copy(instruction, state, context_, "the context, or .dockerignore leaves it out"));
    }
    return AddFiles(instruction, state, layer);
  }

  absl::Status EnterFolder(const Instruction& instruction, StageState& state) {
    ASSIGN_OR_RETURN(const std::string path, state.Expand(instruction.arguments, instruction));
    state.image.set_folder("/" + oci::TreePath(state.FromFolder(path)));
    ASSIGN_OR_RETURN(oci::FileTree files, FilesOf(state));
    NewLayer layer(files);
    RETURN_IF_ERROR(layer.MakeFolder(state.image.folder()).status());
    return AddFiles(instruction, state, layer);
  }

  const sandbox::Platform& platform_;
  const BuildOptions& options_;
  const Plan& plan_;
  oci::FileTree context_;
  std::vector<StageState> states_;  // The last is being built.
  std::vector<sandbox::Root> held_;
  Built built_;
};

// The context's own file of that name, not one that a link leads to outside. Empty if there is none.
absl::StatusOr<fs::path> FindInContext(const fs::path& context, const std::string& name) {
  oci::FileTree tree = oci::FileTree::OfFolder(context);
  ASSIGN_OR_RETURN(const std::string real, tree.Follow(name));
  ASSIGN_OR_RETURN(const std::optional<oci::Entry> entry, tree.Find(real));
  return entry && entry->kind == oci::Entry::kFile ? context / real : fs::path();
}

absl::StatusOr<oci::FileTree> OpenContext(const fs::path& context, const fs::path& dockerfile) {
  ASSIGN_OR_RETURN(fs::path rules, FindInContext(dockerfile.has_parent_path() ? dockerfile.parent_path() : ".",
                                                 dockerfile.filename().string() + ".dockerignore"));
  if (rules.empty()) {
    ASSIGN_OR_RETURN(rules, FindInContext(context, ".dockerignore"));
  }
  // Going on without it would copy what it is meant to keep out.
  if (std::error_code absent; rules.empty() && fs::is_symlink(context / ".dockerignore", absent))
    return BadInput((context / ".dockerignore").string(), " is a link to no file in the context");
  ASSIGN_OR_RETURN(const std::string text, rules.empty() ? std::string() : ReadUserText(rules, kMaxDockerfileBytes));
  return oci::FileTree::OfFolder(context, IgnoreFilter(text));
}

void WarnOfUnusedArguments(const std::vector<Instruction>& instructions, const BuildOptions& options) {
  std::set<std::string> declared;
  for (const Instruction& instruction : instructions) {
    if (instruction.keyword != "ARG") continue;
    for (const std::string& word : SplitWords(instruction.arguments, instruction.escape)) {
      declared.insert(word.substr(0, word.find('=')));
    }
  }
  for (const auto& [name, value] : options.arguments) {
    if (!declared.contains(name) && !IsProxyArgument(name)) options.progress.say("no ARG takes --build-arg " + name);
  }
}

// Empty if there is none.
absl::StatusOr<fs::path> FindDockerfile(const fs::path& context) {
  for (const char* name : {"Dockerfile", "dockerfile", "Containerfile"}) {
    ASSIGN_OR_RETURN(fs::path file, FindInContext(context, name));
    if (!file.empty()) return file;
  }
  return fs::path();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> BaseImages(const fs::path& context) {
  ASSIGN_OR_RETURN(const fs::path file, FindDockerfile(context));
  if (file.empty()) return BadInput(context.string(), " has no Dockerfile");
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(file, kMaxDockerfileBytes));
  ASSIGN_OR_RETURN(const std::vector<Instruction> instructions, WithContext(Parse(text), file.string()));
  ASSIGN_OR_RETURN(const Plan plan, WithContext(MakePlan(instructions, {}, ""), file.string()));
  std::vector<std::string> names;
  for (size_t index = 0; index < plan.stages.size(); ++index) {
    const Stage& stage = plan.stages[index];
    for (const Instruction& instruction : stage.instructions) {
      const bool is_from = instruction.keyword == "FROM";
      const std::string name = is_from ? stage.base : instruction.Flag("from").value_or("scratch");
      if (stage.is_needed && name != "scratch" && !oci::IsDigest(name) && !FindStage(plan, index, name, !is_from))
        names.push_back(name);
    }
  }
  return names;
}

absl::StatusOr<std::string> ContextDigest(const fs::path& context) {
  ASSIGN_OR_RETURN(const fs::path file, FindDockerfile(context));
  ASSIGN_OR_RETURN(const std::string text, file.empty() ? std::string() : ReadUserText(file, kMaxDockerfileBytes));
  ASSIGN_OR_RETURN(oci::FileTree tree, OpenContext(context, file.empty() ? context / "Dockerfile" : file));
  ASSIGN_OR_RETURN(const oci::Entries entries, tree.Walk(""));
  oci::Hasher hasher;
  hasher.AddField(kStepFormat);
  hasher.AddField(text);  // .dockerignore may leave it out.
  for (const auto& [path, entry] : entries) {
    hasher.AddField(path);
    hasher.AddField(absl::StrCat(entry.kind, " ", entry.mode, " ", entry.content.size, " ", entry.target));
    if (entry.kind != oci::Entry::kFile) continue;
    RETURN_IF_ERROR(oci::ForEachPiece(oci::ReadPart(entry.content), [&](std::string_view piece) {
      hasher.Add(piece);
      return absl::OkStatus();
    }));
  }
  return hasher.Digest();
}

absl::StatusOr<Built> Build(const sandbox::Platform& platform, const BuildOptions& options) {
  if (std::error_code absent; !fs::is_directory(options.context, absent))
    return BadInput("the context ", options.context.string(), " is not a folder");
  ASSIGN_OR_RETURN(const fs::path file, options.file.empty() ? FindDockerfile(options.context) : options.file);
  if (file.empty()) return BadInput(options.context.string(), " has no Dockerfile; --file names one elsewhere");
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(file == "-" ? "/dev/stdin" : file, kMaxDockerfileBytes));
  ASSIGN_OR_RETURN(const std::vector<Instruction> instructions, WithContext(Parse(text), file.string()));
  ASSIGN_OR_RETURN(const Plan plan,
                   WithContext(MakePlan(instructions, options.arguments, options.target), file.string()));
  ASSIGN_OR_RETURN(oci::FileTree context, OpenContext(options.context, file));
  WarnOfUnusedArguments(instructions, options);
  return WithContext(ImageBuilder(platform, options, plan, std::move(context)).Build(), file.string());
}

}  // namespace baton::dockerfile
