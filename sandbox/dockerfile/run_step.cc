#include "sandbox/dockerfile/run_step.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/memory.h"
#include "base/status.h"
#include "sandbox/dockerfile/plan.h"
#include "sandbox/sandbox.h"

namespace baton::dockerfile {
namespace {

constexpr int kBuildPids = 4096;
constexpr char kScriptPath[] = "/dev/shm/baton-step";  // Outside the writable layer.

bool IsVariableName(const std::string& name) {
  return !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::Status AddFolderIfMissing(const std::string& path, oci::FileTree& files, proto::SandboxSpec& spec) {
  ASSIGN_OR_RETURN(const std::string real, files.Follow(path));
  ASSIGN_OR_RETURN(const std::optional<oci::Entry> present, files.Find(real));
  if (present && present->kind != oci::Entry::kFolder) return BadInput("/", real, " is a file, and not a folder");
  // Every sandbox has these.
  if (present || real == "tmp" || real == "workspace") return absl::OkStatus();
  proto::FileChange& folder = *spec.add_files();
  folder.set_kind(proto::FileChange::FOLDER);
  folder.set_path("/" + real);
  return absl::OkStatus();
}

// Hands on whole lines, so that no character is cut in two.
class LineBuffer {
 public:
  explicit LineBuffer(const BuildOptions& options) : options_(options) {}
  ~LineBuffer() {
    if (!pending_.empty()) Add("\n");
  }

  void Add(std::string_view bytes) {
    constexpr size_t kLongestLine = 64 << 10;
    pending_ += bytes;
    const size_t end = pending_.size() > kLongestLine ? pending_.size() : pending_.rfind('\n') + 1;
    if (end > 0) options_.show_output(absl::StrReplaceAll(pending_.substr(0, end), {{"\r\n", "\n"}, {"\r", "\n"}}));
    pending_.erase(0, end);
  }

 private:
  const BuildOptions& options_;
  std::string pending_;
};

}  // namespace

bool IsProxyArgument(const std::string& name) {
  constexpr std::string_view kNames[] = {"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"};
  return std::ranges::count(kNames, absl::AsciiStrToLower(name)) > 0;
}

absl::StatusOr<RunStep> RunStep::Prepare(const Instruction& instruction, const StageState& state, oci::FileTree& files,
                                         const BuildOptions& options) {
  if (state.image.layers().empty()) return BadInput("there is nothing to run it with: the stage has no files");
  RunStep step;
  step.image_ = state.ToImage();
  proto::SandboxSpec& spec = step.spec_;
  std::string script = instruction.arguments;
  for (const Heredoc& heredoc : instruction.heredocs) absl::StrAppend(&script, "\n", heredoc.lines, heredoc.name);
  const bool is_only_heredoc = instruction.heredocs.size() == 1 && SplitWords(instruction.arguments, '\\').size() == 1;
  if (is_only_heredoc) script = instruction.heredocs[0].Content();
  step.argv_ = state.Argv(instruction, script);
  if (is_only_heredoc && script.starts_with("#!")) {
    proto::FileChange& file = *spec.add_files();
    file.set_path(kScriptPath);
    file.set_mode(0755);
    file.set_content(script);
    step.argv_ = {kScriptPath};
  }
  spec.mutable_shell()->set_folder("/" + oci::TreePath(state.image.folder()));
  RETURN_IF_ERROR(AddFolderIfMissing(spec.shell().folder(), files, spec));
  for (const auto& [name, value] : instruction.flags) {
    if (name != "mount") continue;
    ASSIGN_OR_RETURN(const std::string target, state.Expand(MountFields(value)["target"], instruction));
    RETURN_IF_ERROR(AddFolderIfMissing(state.FromFolder(target), files, spec));
  }
  for (const auto& [name, value] : state.arguments) {
    if (!state.environment.contains(name) && IsVariableName(name)) (*spec.mutable_environment())[name] = value;
  }
  if (!options.allow.empty() && instruction.Flag("network") != "none")
    spec.mutable_network()->mutable_allow()->Add(options.allow.begin(), options.allow.end());
  spec.mutable_limits()->set_memory_bytes(options.memory_bytes);
  spec.mutable_limits()->set_disk_bytes(options.memory_bytes);
  spec.mutable_limits()->set_pids(kBuildPids);
  return step;
}

void RunStep::AddTo(oci::Hasher& hasher) const {
  for (const std::string& word : argv_) hasher.AddField("word " + word);
  for (const std::string& variable : image_.environment()) hasher.AddField("variable " + variable);
  for (const auto& [name, value] : Variables(spec_.environment().begin(), spec_.environment().end())) {
    hasher.AddField(absl::StrCat("argument ", name, "=", value));
  }
  for (const proto::FileChange& file : spec_.files())
    hasher.AddField(absl::StrCat("file ", file.path(), " ", file.content()));
  hasher.AddField(spec_.shell().folder());
}

absl::StatusOr<std::string> RunStep::Run(const sandbox::Platform& platform, const BuildOptions& options) {
  for (const auto& [name, value] : options.arguments) {
    if (IsProxyArgument(name)) spec_.mutable_environment()->insert({name, value});
  }
  ASSIGN_OR_RETURN(*spec_.mutable_image(), platform.images->AddImage(image_));
  ASSIGN_OR_RETURN(const auto box, sandbox::Sandbox::Create(platform, spec_, options.progress.cancelled));
  if (!spec_.files().empty()) RETURN_IF_ERROR(box->SetBaseline());
  LineBuffer streams[] = {LineBuffer(options), LineBuffer(options)};
  ASSIGN_OR_RETURN(const proto::ExecResult result,
                   box->Run(argv_, absl::InfiniteDuration(), [&](const guest::Output& output) {
                     streams[output.is_error].Add(output.bytes);
                     return absl::OkStatus();
                   }));
  streams[1].Add(result.output());
  if (result.exit_code() != 0 || result.environment_crashed()) {
    const std::string remedy = absl::StrCat("; it ran out of its ", ByteSizeText(options.memory_bytes),
                                            " of memory, which also holds its files; --memory gives more");
    return absl::AbortedError(
        absl::StrCat("the command ended with status ", result.exit_code(), result.out_of_memory() ? remedy : ""));
  }
  ASSIGN_OR_RETURN(const std::string id, box->Snapshot(""));
  ASSIGN_OR_RETURN(const image::FoundImage snapshot, platform.images->Find(id));
  return *snapshot.image.layers().rbegin();
}

}  // namespace baton::dockerfile
