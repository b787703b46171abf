// Everything that a run reads from the user's files. It is copied into the ledger, so a run resumes without them.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "model/image/vision_config.h"
#include "model/text/chat_format.h"
#include "proto/ledger.pb.h"
#include "storage/ledger.h"

namespace baton {

// Reads the tasks and scripts that `run.job` names, and counts them in the result's `run`. Both readers fail with
// InvalidArgument alone. Harbor's tasks come as harbor::ReadTaskFolders leaves them.
absl::StatusOr<RunInputs> LoadTasks(proto::Run run);

// Its prompts declare the tools of the first task.
absl::StatusOr<std::vector<proto::TrainingSequence>> LoadWarmStart(const RunInputs& inputs, const ChatFormat& format);

// Null when the job's agent needs no model.
absl::StatusOr<std::unique_ptr<ChatFormat>> LoadChatFormat(const proto::Run& run);

// None when the agent needs no model, or the model takes no images.
absl::StatusOr<std::optional<VisionConfig>> LoadVision(const proto::Run& run);

// BadInput if a task has tools that the format has no way to call.
absl::Status CheckToolsCanBeCalled(const RunInputs& inputs, const ChatFormat& format);

// BadInput if the job or a task has images for a model that takes none.
absl::Status CheckImagesAreTaken(const RunInputs& inputs);

}  // namespace baton
