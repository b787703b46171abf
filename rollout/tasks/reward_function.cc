#include "rollout/tasks/reward_function.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/status.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

constexpr char kCallReward[] =
#include "rollout/tasks/call_reward.inc"
    ;

// Without the first line, an image that lacks Python would give every answer a reward of 0.
constexpr char kVerifyByFunction[] =
    "echo 'nothing: the function did not return' >\"$REWARD_FILE\"\nexec python3 -B -s /tests/call_reward.py";

constexpr size_t kMaxRewardFiles = 1000;
constexpr uint64_t kMaxRewardBytes = 16 << 20;

class RewardFiles {
 public:
  explicit RewardFiles(fs::path folder) : folder_(std::move(folder)) {}

  absl::Status Add(const fs::path& relative) {
    const fs::path path = folder_ / relative;
    std::error_code error;
    if (!fs::is_directory(path, error)) return AddFile(relative);
    for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (name.starts_with('.') || name == "__pycache__") {
        entry.disable_recursion_pending();
      } else if (std::error_code ignored; !entry->is_directory(ignored)) {
        RETURN_IF_ERROR(AddFile(entry->path().lexically_relative(folder_).lexically_normal()));
      }
    }
    return error ? BadInput("cannot list ", path.string(), ": ", error.message()) : absl::OkStatus();
  }

  const std::map<std::string, std::string>& texts() const { return texts_; }

 private:
  absl::Status AddFile(const fs::path& relative) {
    const fs::path path = folder_ / relative;
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
      return BadInput(path.string(), ": there is no such file");
    }
    ASSIGN_OR_RETURN(std::string text, ReadUserText(path, kMaxRewardBytes));
    const auto [added, is_new] = texts_.try_emplace(relative.string(), std::move(text));
    if (is_new) bytes_ += added->second.size();
    if (texts_.size() <= kMaxRewardFiles && bytes_ <= kMaxRewardBytes) return absl::OkStatus();
    return BadInput(path.string(), ": a reward function has at most ", kMaxRewardFiles, " files of ",
                    kMaxRewardBytes >> 20, " MiB together; put more in an image");
  }

  fs::path folder_;
  std::map<std::string, std::string> texts_;
  uint64_t bytes_ = 0;
};

void AddTestFile(const std::string& path, const std::string& text, proto::RewardFunction& function) {
  proto::TaskFile& file = *function.add_files();
  file.set_path(path);
  file.set_text(text);
}

absl::StatusOr<Json> GroundTruth(const Json& row, const std::string& label_key) {
  if (!label_key.empty()) {
    RETURN_IF_ERROR(RequireField(row, label_key));
    return row[label_key];
  }
  const Json* model = FindField(row, "reward_model");
  if (model == nullptr) {
    return BadInput(RequireField(row, "reward_model").message(), "; set tasks.label_key to the ground truth's field");
  }
  if (!model->is_object()) return WrongType("reward_model", "an object with a ground_truth", *model);
  if (!model->contains("ground_truth")) {
    return BadInput(R"("reward_model" has no "ground_truth"; make that null if the function needs none)");
  }
  return (*model)["ground_truth"];
}

// Data sets hold an image as {"bytes": ..., "path": ...}, and mark its place in the prompt.
void NormaliseImages(Json& row) {
  if (FindField(row, "images") == nullptr || !row["images"].is_array() || row["images"].empty()) return;
  for (Json& image : row["images"]) {
    for (const char* key : {"bytes", "image", "path"}) {
      if (const Json* source = FindField(image, key)) image = Json(*source);
    }
  }
  const auto unmark = [](Json& text) {
    if (text.is_string()) text = absl::StrReplaceAll(text.get<std::string>(), {{"<image>", ""}});
  };
  if (!row.contains("prompt")) return;
  unmark(row["prompt"]);
  for (Json& message : row["prompt"]) {
    if (message.contains("content")) unmark(message["content"]);
  }
}

}  // namespace

absl::StatusOr<proto::RewardFunction> ReadRewardFunction(const fs::path& path, std::string_view name,
                                                         std::span<const std::string> others) {
  if (path.extension() != ".py") return BadInput(path.string(), ": tasks.reward must be a Python file");
  RewardFiles files(path.parent_path());
  RETURN_IF_ERROR(files.Add(path.filename()));
  const auto main = files.texts().find(path.filename());
  if (main == files.texts().end()) return BadInput(path.string(), ": tasks.reward must be a file, not a folder");
  if (name.empty() || !(absl::StrContains(main->second, name) || absl::StrContains(main->second, "import *"))) {
    return BadInput(path.string(), " has no function \"", name, "\"; name yours in tasks.reward_name");
  }
  for (const std::string& other : others) {
    const fs::path relative = fs::path(other).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      return BadInput("tasks.reward_files: \"", other, "\" must be a path within ", path.parent_path().string());
    }
    RETURN_IF_ERROR(files.Add(relative));
  }
  proto::RewardFunction function;
  AddTestFile("call_reward.py", kCallReward, function);
  AddTestFile("function.json", DumpJson({{"file", path.filename()}, {"name", name}}), function);
  for (const auto& [relative, text] : files.texts()) AddTestFile("reward/" + relative, text, function);
  return function;
}

absl::StatusOr<Json> ToRewardedRow(Json row, const std::string& label_key) {
  for (const char* fixed : {"verify_files", "reward_file"}) {
    if (FindField(row, fixed) != nullptr) return BadInput("\"", fixed, "\" needs a \"verify\" of your own");
  }
  ASSIGN_OR_RETURN(Json truth, GroundTruth(row, label_key));
  const Json* extra = FindField(row, "extra_info");
  const Json arguments = {{"data_source", row.value("data_source", Json())},
                          {"ground_truth", std::move(truth)},
                          {"extra_info", extra != nullptr ? *extra : Json::object()}};
  NormaliseImages(row);
  row.erase("solution");  // In these data sets it is a worked answer, not shell.
  row["verify"] = kVerifyByFunction;
  row["verify_files"] = {{"arguments.json", DumpJson(arguments)}};
  return row;
}

}  // namespace baton
