// `baton model ...`, and the check of a model that the launcher runs before a job.
#include <CLI/CLI.hpp>
#include <string>

#include "base/exceptions.h"
#include "base/status.h"
#include "tools/model/commands.h"
#include "tools/model/generate.h"
#include "tools/model/info.h"

namespace baton {
namespace {

void AddKvOption(CLI::App& app, bool& exact_kv) {
  app.add_option_function<std::string>(
         "--kv", [&exact_kv](const std::string& mode) { exact_kv = mode == "exact"; },
         "Round the KV cache as the architecture does (the default), or keep it exact")
      ->check(CLI::IsMember({"rounded", "exact"}));
}

void AddWeightsOption(CLI::App& app, bool& packed) {
  app.add_option_function<std::string>(
         "--weights", [&packed](const std::string& form) { packed = form == "packed"; },
         "Keep the weights in the checkpoint's format (the default), or expand them")
      ->check(CLI::IsMember({"packed", "float32"}));
}

void AddInfo(CLI::App& parent, const bool& json, absl::Status& result) {
  const auto model = std::make_shared<std::string>();
  CLI::App* app = parent.add_subcommand("info", "Describe a model from its configuration");
  app->add_option("MODEL", *model, "A folder, a hub name or a config.json")->required();
  app->callback([model, &json, &result] { result = PrintModelInfo(*model, json); });
}

void AddScore(CLI::App& parent, const bool& json, absl::Status& result) {
  const auto command = std::make_shared<ScoreCommand>();
  CLI::App* app = parent.add_subcommand("score", "Print the log-probability of each next token");
  app->add_option("MODEL", command->model, "A folder or a hub name")->required();
  app->add_option("--ids", command->ids, "Token ids, such as 1,2,3")->required();
  AddKvOption(*app, command->exact_kv);
  AddWeightsOption(*app, command->packed);
  app->callback([command, &json, &result] {
    command->json = json;
    result = PrintScores(*command);
  });
}

void AddGenerate(CLI::App& parent, const bool& json, absl::Status& result) {
  const auto command = std::make_shared<GenerateCommand>();
  CLI::App* app = parent.add_subcommand("generate", "Sample tokens through the serving engine");
  app->add_option("MODEL", command->model, "A folder or a hub name")->required();
  app->add_option("--ids", command->ids, "The prompt as token ids, such as 1,2,3");
  // A plain optional would take an empty text for no text.
  app->add_option_function<std::string>(
      "--prompt", [command](const std::string& text) { command->prompt = text; },
      "The prompt as raw text, with no chat format");
  app->add_option("--max-tokens", command->max_tokens, "The most tokens to sample")->capture_default_str();
  app->add_option("--temperature", command->temperature, "0 is greedy")->capture_default_str();
  app->add_option("--top-p", command->top_p, "1 is off")->capture_default_str();
  app->add_option("--seed", command->seed, "Picks the sample")->capture_default_str();
  app->add_option_function<std::string>(
         "--replay", [command](const std::string& mode) { command->bounded_replay = mode == "bounded"; },
         "Rebuild sliding windows exactly (the default), or from one window's worth of tokens")
      ->check(CLI::IsMember({"exact", "bounded"}));
  app->add_option("--draft-tokens", command->draft_tokens, "Proposals of the model's draft stages to check at a time")
      ->capture_default_str();
  app->add_flag("--ignore-eos", command->ignore_eos, "Go on past the model's end tokens");
  AddKvOption(*app, command->exact_kv);
  AddWeightsOption(*app, command->packed);
  app->callback([command, &json, &result] {
    command->json = json;
    result = PrintGeneration(*command);
  });
}

void AddCheck(CLI::App& parent, absl::Status& result) {
  const auto command = std::make_shared<CheckCommand>();
  CLI::App* app = parent.add_subcommand("check", "Check that a job could use a model")->group("");
  app->add_option("FOLDER", command->folder)->required();
  app->add_flag("--random-init", command->random_init, "The weights will be drawn, not read");
  app->add_option_function<std::string>("--train",
                                        [command](const std::string& mode) {
                                          command->trains = true;
                                          command->train_all_weights = mode == "full";
                                        })
      ->check(CLI::IsMember({"full", "lora"}));
  app->add_option("--lora-target", command->lora_targets)->allow_extra_args(false);
  app->add_flag("--reference", command->reference, "Training keeps a reference model");
  app->add_flag("--divided", command->divided, "Ranks will divide it, so it need not fit this machine's memory");
  app->callback([command, &result] { result = CheckModel(*command); });
}

absl::Status Run(int argc, char** argv) {
  CLI::App app("", "baton");
  app.require_subcommand(1)->fallthrough();
  bool json = false;
  absl::Status result;
  CLI::App* model = app.add_subcommand("model", "Inspect and run a model")->require_subcommand(1);
  app.add_flag("--json", json, "Print one JSON document");
  AddInfo(*model, json, result);
  AddScore(*model, json, result);
  AddGenerate(*model, json, result);
  AddCheck(app, result);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
  } catch (const CLI::ParseError& error) {
    return BadInput(error.what(), "; see `baton model --help`");
  }
  return result;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  return baton::ReportAndExitCode(baton::CatchExceptions("baton model", [&] { return baton::Run(argc, argv); }));
}
