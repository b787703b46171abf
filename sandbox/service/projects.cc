#include "sandbox/service/projects.h"

#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "base/toml.h"
#include "sandbox/service/keys.h"

namespace baton::sandbox {
namespace {

constexpr int64_t kProjectsVersion = 1;

class ProjectsReader {
 public:
  explicit ProjectsReader(fs::path file) : file_(std::move(file)) {}

  absl::StatusOr<Projects> Read() {
    ASSIGN_OR_RETURN(const std::string text, ReadUserText(file_, 16 << 20));
    // The parser's own words may quote a key.
    ASSIGN_OR_RETURN(const toml::table root, ParseToml(text, [&](int line, std::string_view cause) {
                       return BadInput(file_.string(), ":", line, ": ", cause.substr(0, cause.find(", saw")));
                     }));
    Projects projects;
    for (const auto& [name, value] : root) {
      if (name == "version") {
        if (value.value_exact<int64_t>() != kProjectsVersion) return Refuse(value, "this Baton reads only version 1");
      } else if (name == "projects") {
        ASSIGN_OR_RETURN(projects, ReadAll(value));
      } else {
        return Unknown(value, name.str(), {"version", "projects"});
      }
    }
    if (digests_.empty()) return BadInput(file_.string(), " holds no key; add a table [projects.NAME] with keys");
    return projects;
  }

 private:
  std::string Place(const toml::node& node) const {
    return absl::StrCat(file_.string(), ":", node.source().begin.line);
  }

  absl::Status Refuse(const toml::node& node, std::string_view cause) const {
    return BadInput(Place(node), ": ", cause);
  }

  absl::Status Unknown(const toml::node& node, std::string_view name, const std::vector<std::string>& known) const {
    return Refuse(node, absl::StrCat("unknown setting \"", EscapeForTerminal(name), "\"; did you mean \"",
                                     NearestWord(name, known), "\"?"));
  }

  absl::StatusOr<Projects> ReadAll(const toml::node& node) {
    constexpr std::string_view kShape = "each project is a table, as [projects.NAME]";
    if (!node.is_table()) return Refuse(node, kShape);
    Projects projects;
    for (const auto& [name, value] : *node.as_table()) {
      if (!value.is_table()) return Refuse(value, kShape);
      if (!IsProjectName(name.str())) {
        return Refuse(value, "a project's name is 1 to 32 lower-case letters and digits, with dashes between them");
      }
      Project& project = projects[std::string(name.str())];
      for (const auto& [key, setting] : *value.as_table()) RETURN_IF_ERROR(ReadSetting(key.str(), setting, project));
    }
    return projects;
  }

  absl::Status ReadSetting(std::string_view name, const toml::node& value, Project& project) {
    if (name == "keys" || name == "key_sha256") return ReadKeys(value, name == "key_sha256", project);
    if (name == "max_memory") return ReadSize(value, name, project.limits.max_memory_bytes);
    if (name == "max_disk") return ReadSize(value, name, project.limits.max_disk_bytes);
    if (name != "max_sandboxes") {
      return Unknown(value, name, {"keys", "key_sha256", "max_sandboxes", "max_memory", "max_disk"});
    }
    project.limits.max_sandboxes = value.value_exact<int64_t>().value_or(0);
    return project.limits.max_sandboxes > 0 ? absl::OkStatus()
                                            : Refuse(value, "max_sandboxes must be a positive whole number");
  }

  absl::Status ReadKeys(const toml::node& list, bool are_digests, Project& project) {
    if (!list.is_array()) return Refuse(list, "keys are a list of strings, as [\"...\"]");
    for (const toml::node& item : *list.as_array()) {
      if (!item.is_string()) return Refuse(item, "a key is a string");
      const std::string& text = item.as_string()->get();
      if (!are_digests) RETURN_IF_ERROR(CheckKey(text, Place(item)));
      std::string digest = are_digests ? absl::AsciiStrToLower(text) : Sha256Hex(text);
      if (digest.size() != 64 || !std::ranges::all_of(digest, absl::ascii_isxdigit)) {
        return Refuse(item, "a SHA-256 is 64 hex digits, as `printf %s KEY | sha256sum` prints");
      }
      if (!digests_.insert(digest).second) return Refuse(item, "this key is in the file twice");
      project.key_digests.push_back(std::move(digest));
    }
    return absl::OkStatus();
  }

  absl::Status ReadSize(const toml::node& value, std::string_view name, int64_t& bytes) const {
    const std::string text = absl::AsciiStrToUpper(value.value_exact<std::string>().value_or(""));
    const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const std::string_view unit = absl::StripAsciiWhitespace(std::string_view(text).substr(digits));
    const size_t power = unit.empty() ? std::string_view::npos : std::string_view("MGT").find(unit[0]);
    const bool has_unit =
        power != std::string_view::npos && (unit.size() == 1 || unit.substr(1) == "B" || unit.substr(1) == "IB");
    if (int number = 0; has_unit && absl::SimpleAtoi(text.substr(0, digits), &number) && number < 1 << 20) {
      bytes = int64_t{number} << (20 + 10 * power);
    }
    if (bytes >= int64_t{16} << 20) return absl::OkStatus();
    return Refuse(value, absl::StrCat(name, " must be a size such as \"512M\" or \"4G\", and at least 16M"));
  }

  const fs::path file_;
  std::set<std::string> digests_;
};

}  // namespace

absl::StatusOr<Projects> ReadProjects(const fs::path& file) { return ProjectsReader(file).Read(); }

Limits LimitsOf(const Projects& projects, const std::string& name) {
  const auto project = projects.find(name);
  return project == projects.end() ? Limits() : project->second.limits;
}

}  // namespace baton::sandbox
