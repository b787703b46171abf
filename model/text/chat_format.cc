// Choosing a format for a model's folder.
#include "model/text/chat_format.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "model/text/turn_format.h"

namespace baton {
namespace {

struct FormatEntry {
  std::string name;
  std::vector<std::string_view> tokens;  // Control tokens that it needs. The first ends a reply.
  std::unique_ptr<ChatFormat> (*make)(ChatSetup);
};

std::vector<FormatEntry> Formats() {
  return {
      {"chatml", {"<|im_end|>", "<|im_start|>"}, MakeChatMlFormat},
      {"qwen3", {"<|im_end|>", "<|im_start|>"}, MakeQwen3Format},
      {"llama3", {"<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"}, MakeLlama3Format},
      {"v41",
       {"<｜end▁of▁sentence｜>", "<｜begin▁of▁sentence｜>", "<｜System｜>", "<｜User｜>", "<｜Assistant｜>",
        "｜DSML｜"},
       MakeV41Format},
      {"plain", {}, MakePlainFormat},
  };
}

std::optional<FormatEntry> FindFormat(std::string_view name) {
  for (FormatEntry& entry : Formats()) {
    if (entry.name == name) return std::move(entry);
  }
  return std::nullopt;
}

// Empty if it has them all.
std::string_view MissingToken(const FormatEntry& format, const Tokenizer& tokenizer) {
  for (const std::string_view token : format.tokens) {
    if (!tokenizer.IsControl(tokenizer.Find(token).value_or(-1))) return token;
  }
  return "";
}

FormatEntry Detect(std::string_view chat_template, const Tokenizer& tokenizer) {
  const auto mentions = [&](std::string_view phrase) { return absl::StrContains(chat_template, phrase); };
  std::string_view name = "plain";
  if (mentions("<|im_start|>")) {
    name = mentions("enable_thinking") || mentions(kQwen3AlwaysThinks) ? "qwen3" : "chatml";
  } else if (mentions("<|start_header_id|>")) {
    name = "llama3";
  } else if (chat_template.empty() || mentions(" calls>")) {  // Earlier DSML has no space there.
    name = "v41";
  }
  return *FindFormat(MissingToken(*FindFormat(name), tokenizer).empty() ? name : "plain");
}

// An empty object if there is no such file.
absl::StatusOr<Json> ReadSettings(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return Json::object();
  ASSIGN_OR_RETURN(Json json, ReadJsonFile(path));
  if (!json.is_object()) return BadInput(path.string(), ": expected a JSON object");
  return json;
}

// A setting that is a string, or an object that holds it under `inner_key`. Empty for anything else.
std::string StringIn(const Json& setting, const char* inner_key) {
  const Json value = setting.is_object() ? setting.value(inner_key, Json()) : setting;
  return value.is_string() ? value.get<std::string>() : "";
}

absl::StatusOr<std::string> ReadTemplate(const fs::path& folder, const Json& tokenizer_config) {
  std::error_code ignored;
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file, ignored)) return ReadUserText(file);
  const Json setting = tokenizer_config.value("chat_template", Json());
  if (!setting.is_array()) return StringIn(setting, "template");
  const auto found = std::ranges::find(setting, "default", [](const Json& entry) { return StringIn(entry, "name"); });
  return found == setting.end() ? "" : StringIn(*found, "template");
}

// What the model expects before plain text. Naming a bos_token is not enough: SmolLM2's opens a ChatML turn.
std::string BosToken(const Json& tokenizer_config, const Tokenizer& tokenizer) {
  if (tokenizer_config.value("add_bos_token", Json()) == true) {
    return StringIn(tokenizer_config.value("bos_token", Json()), "content");
  }
  return std::string(tokenizer.Spelling(tokenizer.bos().value_or(-1)));
}

// The end-of-text tokens that the model's files name, in no format's terms.
absl::StatusOr<std::vector<int32_t>> ReadEndTokens(const fs::path& folder, const Json& tokenizer_config,
                                                   const Tokenizer& tokenizer) {
  std::vector<int32_t> ids = {
      tokenizer.Find(StringIn(tokenizer_config.value("eos_token", Json()), "content")).value_or(-1)};
  for (const char* file : {"generation_config.json", "config.json"}) {
    ASSIGN_OR_RETURN(const Json settings, ReadSettings(folder / file));
    // Iterating visits a lone number as it does a list's members.
    for (const Json& id : settings.value("eos_token_id", Json())) {
      if (id.is_number_unsigned() && id < tokenizer.size()) ids.push_back(id.get<int32_t>());
    }
  }
  std::erase(ids, -1);
  return ids;
}

absl::StatusOr<std::vector<int32_t>> ChooseStopTokens(const FormatEntry& format, const std::vector<int32_t>& end_tokens,
                                                      const Tokenizer& tokenizer) {
  std::vector<int32_t> stops;
  const auto add = [&](int32_t id) {
    if (tokenizer.IsControl(id) && !absl::c_linear_search(stops, id)) stops.push_back(id);
  };
  if (!format.tokens.empty()) add(*tokenizer.Find(format.tokens.front()));
  absl::c_for_each(end_tokens, add);
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<｜end▁of▁sentence｜>"}) {
    add(tokenizer.Find(usual).value_or(-1));
  }
  if (stops.empty()) stops = end_tokens;
  if (stops.empty()) return BadInput("no token ends a reply; set eos_token_id in config.json");
  return stops;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatFormat>> ChatFormat::Load(const fs::path& model_folder, const ChatOptions& options) {
  const std::optional<FormatEntry> named = FindFormat(options.format);
  if (!named && options.format != "auto") {
    return BadInput("unknown chat format \"", options.format, "\"; choose from ",
                    absl::StrJoin(ChatFormatNames(), ", "));
  }
  ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Load(model_folder / "tokenizer.json"));
  ASSIGN_OR_RETURN(const Json config, ReadSettings(model_folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(std::string chat_template, ReadTemplate(model_folder, config));
  const FormatEntry format = named ? *named : Detect(chat_template, tokenizer);
  if (const std::string_view missing = MissingToken(format, tokenizer); !missing.empty()) {
    return BadInput(model_folder.string(), ": the chat format ", format.name, " needs the token ", missing,
                    ", which the tokenizer lacks");
  }
  ASSIGN_OR_RETURN(const std::vector<int32_t> end_tokens, ReadEndTokens(model_folder, config, tokenizer));
  ASSIGN_OR_RETURN(std::vector<int32_t> stops,
                   WithContext(ChooseStopTokens(format, end_tokens, tokenizer), model_folder.string()));
  return format.make({.name = format.name,
                      .tokenizer = tokenizer,
                      .chat_template = std::move(chat_template),
                      .bos_token = BosToken(config, tokenizer),
                      .stop_tokens = std::move(stops),
                      .thinking = options.thinking});
}

std::vector<std::string> ChatFormatNames() {
  std::vector<std::string> names = {"auto"};
  for (const FormatEntry& entry : Formats()) names.push_back(entry.name);
  return names;
}

}  // namespace baton
