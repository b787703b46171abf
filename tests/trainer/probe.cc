// Lets Python tests drive the engine and the trainer. Files and output hold the messages of proto/worker.proto as JSON.
//   probe sample WORKER_SPEC INFERENCE_COMMAND   prints a Batch
//   probe step WORKER_SPEC BATCH FROM TO         prints a CommitStepRequest; FROM and TO are checkpoints, or empty
#include <iostream>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/status.h"
#include "google/protobuf/util/json_util.h"
#include "tools/bench/sample_batch.h"
#include "trainer/trainer.h"

namespace baton {
namespace {

template <typename Message>
absl::StatusOr<Message> Read(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string json, ReadFile(path));
  Message message;
  RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(json, &message));
  return message;
}

absl::Status Print(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string json;
  RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(message, &json, options));
  std::cout << json;
  return absl::OkStatus();
}

absl::Status Sample(const Model& model, const proto::WorkerSpec& spec, const fs::path& command_file) {
  ASSIGN_OR_RETURN(const auto command, Read<proto::InferenceCommand>(command_file));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(model, spec.engine()));
  const std::vector<proto::GenerateRequest> requests(command.generate().begin(), command.generate().end());
  ASSIGN_OR_RETURN(const proto::Batch batch, SampleBatch(*engine, requests));
  return Print(batch);
}

absl::Status Step(Model& model, const proto::WorkerSpec& spec, const fs::path& batch_file, const fs::path& from,
                  const fs::path& to) {
  ASSIGN_OR_RETURN(const auto batch, Read<proto::Batch>(batch_file));
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(model, spec));
  if (!from.empty()) RETURN_IF_ERROR(trainer.LoadCheckpoint(from));
  ASSIGN_OR_RETURN(const Metrics metrics, trainer.Step(batch));
  if (!to.empty()) RETURN_IF_ERROR(trainer.SaveCheckpoint(to));
  proto::CommitStepRequest commit;
  commit.mutable_metrics()->insert(metrics.begin(), metrics.end());
  return Print(commit);
}

absl::Status Run(const std::vector<std::string>& arguments) {
  ASSIGN_OR_RETURN(const auto spec, Read<proto::WorkerSpec>(arguments.at(1)));
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                   Model::Load(spec.model().folder(), {.exact_kv = spec.model().exact_kv()}));
  if (arguments.at(0) == "sample") return Sample(*model, spec, arguments.at(2));
  return Step(*model, spec, arguments.at(2), arguments.at(3), arguments.at(4));
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) { return baton::ReportAndExitCode(baton::Run({argv + 1, argv + argc})); }
