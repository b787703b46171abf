#include "tools/worker/worker.h"

#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <functional>
#include <utility>

#include "base/exceptions.h"
#include "base/fault_point.h"
#include "base/host_name.h"
#include "base/rpc.h"
#include "base/status.h"
#include "inference/threads.h"
#include "model/model.h"
#include "tools/worker/followers.h"
#include "tools/worker/published_weights.h"
#include "tools/worker/worker_model.h"

namespace baton {

Worker::Worker(WorkerOptions options)
    : options_(std::move(options)),
      coordinator_(proto::Coordinator::NewStub(Dial(options_.coordinator))),
      preemption_(options_.leave) {}

Worker::~Worker() {
  device_.Close();
  stream_context_.TryCancel();
  for (std::thread& thread : threads_) thread.join();
}

absl::Status Worker::Run() {
  absl::Status status = CatchExceptions("the worker", [this] { return Work(); });
  if (!preemption_.noticed()) return status;
  preemption_.AwaitLeaving();
  return absl::CancelledError("the worker was preempted");
}

absl::Status Worker::Work() {
  RETURN_IF_ERROR(Join());
  const auto on_lost = [this](const absl::Status& cause) {
    End(cause);
    stream_context_.TryCancel();  // The device's thread may be stuck writing to it.
  };
  heartbeat_.emplace(*coordinator_, lease_,
                     Heartbeat::Listeners{.on_notice = [this] { Preempt(); }, .on_lost = on_lost});
  RETURN_IF_ERROR(LoadModel());
  if (options_.inference) RETURN_IF_ERROR(StartInference());
  if (trains()) StartTrainer();
  RETURN_IF_ERROR(RunDevice());
  // The stream's end may have come before the trainer's last reply.
  if (trainer_) trainer_->DeletePublishedWeights();
  return absl::OkStatus();
}

absl::Status Worker::Join() {
  proto::JoinRequest request;
  request.set_inference(options_.inference);
  request.set_trainer(options_.trainer);
  request.set_host(HostName());
  request.set_pid(::getpid());
  grpc::ClientContext context;
  context.set_wait_for_ready(true);
  context.set_deadline(absl::ToChronoTime(absl::Now() + options_.join_timeout));
  RETURN_IF_ERROR(WithContext(FromGrpc(coordinator_->Join(&context, request, &lease_)),
                              "cannot join the coordinator at " + options_.coordinator));
  if (!options_.inference && !trains()) return BadInput("the job only evaluates, so a trainer has nothing to do");
  return absl::OkStatus();
}

absl::Status Worker::LoadModel() {
  if (options_.group != nullptr) TellFollowers(*options_.group, lease_.spec());
  ASSIGN_OR_RETURN(WorkerModel loaded, LoadWorkerModel(lease_.spec(), options_));
  model_ = std::move(loaded.model);
  serving_threads_ = loaded.serving_threads;
  training_threads_ = loaded.training_threads;
  return absl::OkStatus();
}

absl::Status Worker::StartInference() {
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Create(*model_, lease_.spec().engine()));
  WeightLoader loader;
  std::function<uint64_t()> checksum;
  if (options_.group != nullptr) {
    loader = [this](const proto::WeightVersion& weights) { return LoadOnAllRanks(weights, *model_); };
    checksum = [this] { return ChecksumOnAllRanks(*model_); };
  } else if (!trains()) {
    loader = [this](const proto::WeightVersion& weights) { return LoadPublishedWeights(weights, *model_); };
  }
  inference_ = std::make_unique<InferenceRole>(*model_, std::move(engine), std::move(loader), std::move(checksum));

  stream_ = coordinator_->Serve(&stream_context_);
  proto::InferenceReport greeting;
  greeting.set_epoch(lease_.epoch());
  stream_->Write(greeting);  // When a write fails so does the next read, and that finds the cause.
  threads_.emplace_back(&Worker::ReadCommands, this);
  return absl::OkStatus();
}

void Worker::ReadCommands() {
  for (proto::InferenceCommand command; stream_->Read(&command); command.Clear()) {
    device_.Post([this, command = std::move(command)] {
      inference_->Apply(command);
      return absl::OkStatus();
    });
  }
  // Finish may not run beside a write, so it is left to the thread that writes.
  device_.Post([this] {
    ended_ = true;
    return WithContext(FromGrpc(stream_->Finish()), "the worker lost the coordinator");
  });
}

void Worker::StartTrainer() {
  const auto device_turn = [this](WeightUpdate update) { return device_.Call([&] { return TakeTurn(update); }); };
  trainer_ =
      std::make_unique<TrainerRole>(*coordinator_, lease_, *model_,
                                    TrainerRoleOptions{.shares_model = options_.inference, .device_turn = device_turn});
  preemption_.SetLastTask(absl::Seconds(lease_.spec().grace_seconds()), [this](absl::Time deadline) {
    const absl::Status saved = CatchExceptions("saving", [&] { return trainer_->StopAndSave(deadline); });
    ReportAndExitCode(WithContext(saved, "leaving without a last checkpoint"));
  });
  threads_.emplace_back(&Worker::Train, this);
}

void Worker::Train() {
  const absl::Status status = CatchExceptions("the trainer", [this] { return trainer_->Run(); });
  // With both roles, it is the stream's end that ends the job.
  if (!status.ok() || !options_.inference) End(status);
}

absl::Status Worker::TakeTurn(WeightUpdate update) {
  if (inference_) inference_->WeightsWillChange();
  UseThreads(training_threads_);
  ASSIGN_OR_RETURN(const proto::WeightVersion published, update());
  if (inference_) inference_->WeightsChanged(published);
  return absl::OkStatus();
}

absl::Status Worker::RunDevice() {
  while (true) {
    // All that is waiting comes before the next iteration, so that its batch is as large as can be.
    for (const DeviceQueue::Task& task : device_.Take(/*wait=*/!inference_ || inference_->idle())) {
      RETURN_IF_ERROR(task());
      if (ended_) return absl::OkStatus();
    }
    if (inference_ && !inference_->idle()) RETURN_IF_ERROR(Sample());
  }
}

absl::Status Worker::Sample() {
  UseThreads(serving_threads_);
  ASSIGN_OR_RETURN(proto::InferenceReport report, inference_->Step());
  if (report.has_loaded()) FaultPoint("worker-weights-loaded");
  if (!report.has_loaded() && !report.has_load_failed() && report.chunks().empty()) return absl::OkStatus();
  report.set_epoch(lease_.epoch());
  stream_->Write(report);
  if (!report.chunks().empty()) FaultPoint("worker-tokens-sent");
  return absl::OkStatus();
}

void Worker::Preempt() {
  preemption_.Notice();
  End(absl::CancelledError());
}

// Makes Run return `status`, unless something else has ended the worker first.
void Worker::End(const absl::Status& status) {
  device_.Post([this, status] {
    ended_ = true;
    return status;
  });
}

}  // namespace baton
