#include "tools/worker/worker.h"

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <deque>
#include <future>
#include <optional>

#include "base/files.h"
#include "base/rpc.h"
#include "base/testing.h"
#include "inference/test_support.h"
#include "model/model.h"

namespace baton {
namespace {

using ::testing::HasSubstr;
using Stream = grpc::ServerReaderWriter<proto::InferenceCommand, proto::InferenceReport>;

constexpr uint64_t kEpoch = 7;

// Passes values from one thread to another.
template <typename T>
class Channel {
 public:
  void Put(T value) {
    const absl::MutexLock lock(mutex_);
    values_.push_back(std::move(value));
  }

  T Take() {
    const auto ready = [&] { return !values_.empty(); };
    const absl::MutexLock lock(mutex_, absl::Condition(&ready));
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

 private:
  absl::Mutex mutex_;
  std::deque<T> values_;
};

// A coordinator that does only what the test tells it to.
class ScriptedCoordinator final : public proto::Coordinator::Service {
 public:
  grpc::Status Join(grpc::ServerContext*, const proto::JoinRequest*, proto::Lease* lease) override {
    lease->set_epoch(kEpoch);
    lease->set_ttl_seconds(600);
    *lease->mutable_spec() = spec;
    return grpc::Status::OK;
  }
  grpc::Status Heartbeat(grpc::ServerContext* context, const proto::LeaseRef* lease, proto::HeartbeatReply*) override {
    while (lease->epoch() == kEpoch && !lease_revoked && !context->IsCancelled()) absl::SleepFor(absl::Milliseconds(2));
    return {grpc::StatusCode::FAILED_PRECONDITION, "revoked"};
  }
  grpc::Status Serve(grpc::ServerContext*, Stream* stream) override {
    streams.Put(stream);
    return stream_endings.Take();
  }
  grpc::Status Rewind(grpc::ServerContext*, const proto::RewindRequest*, proto::RewindReply* reply) override {
    reply->set_write_weights(write_weights);
    return grpc::Status::OK;
  }
  grpc::Status LeaseBatch(grpc::ServerContext*, const proto::LeaseRef*, proto::LeaseBatchReply* reply) override {
    if (const std::optional<proto::Batch> batch = batches.Take()) *reply->mutable_batch() = *batch;
    reply->set_write_weights(write_weights);
    return grpc::Status::OK;
  }
  grpc::Status CommitStep(grpc::ServerContext*, const proto::CommitStepRequest*, proto::Acknowledged*) override {
    return grpc::Status::OK;
  }
  grpc::Status PublishWeights(grpc::ServerContext*, const proto::PublishWeightsRequest* request,
                              proto::WeightVersion* version) override {
    *version = request->weights();
    version->set_version(++last_version_);
    published.Put(*version);
    return grpc::Status::OK;
  }

  proto::WorkerSpec spec;
  bool write_weights = false;
  std::atomic<bool> lease_revoked = false;
  Channel<Stream*> streams;
  Channel<grpc::Status> stream_endings;
  Channel<std::optional<proto::Batch>> batches;
  Channel<proto::WeightVersion> published;

 private:
  std::atomic<uint64_t> last_version_ = 0;
};

proto::Batch SupervisedBatch(int update) {
  proto::Batch batch;
  batch.set_update(update);
  batch.set_objective(proto::Batch::SUPERVISED);
  batch.set_first_of_phase(update == 1);
  batch.set_learning_rate(0.01);
  proto::TrainingSequence& sequence = *batch.add_sequences();
  for (int token = 0; token < 8; ++token) {
    sequence.add_tokens(token);
    sequence.add_loss_weights(token > 0 ? 1 : 0);
  }
  return batch;
}

class WorkerTest : public ::testing::Test {
 protected:
  void SetUp() override {
    proto::ModelSpec& model = *coordinator_.spec.mutable_model();
    model.set_folder(WriteTestModel("qwen3_moe", scratch_.path() / "model"));
    model.set_random_init(true);
    ASSERT_OK_AND_ASSIGN(server_, Listen(address_, coordinator_));
  }

  void TearDown() override {
    coordinator_.batches.Put(std::nullopt);
    coordinator_.stream_endings.Put(grpc::Status::OK);
    coordinator_.lease_revoked = true;
    server_->Shutdown();
  }

  void AskForTraining(int lora_rank = 0) {
    proto::TrainerSpec& trainer = *coordinator_.spec.mutable_trainer();
    trainer.set_checkpoint_folder(scratch_.path() / "checkpoints");
    trainer.set_beta1(0.9);
    trainer.set_beta2(0.95);
    trainer.set_epsilon(1e-8);
    trainer.set_micro_batch_tokens(64);
    trainer.set_lora_rank(lora_rank);
    trainer.set_lora_alpha(lora_rank);
  }

  std::future<absl::Status> Start(WorkerOptions options) {
    if (options.coordinator.empty()) options.coordinator = address_;
    Worker& worker = workers_.emplace_back(options);
    return std::async(std::launch::async, [&worker] { return worker.Run(); });
  }

  void AcceptStream() {
    stream_ = coordinator_.streams.Take();
    EXPECT_EQ(NextReport().ByteSizeLong(), 2) << "the first report holds only the epoch";
  }

  proto::InferenceReport NextReport() {
    proto::InferenceReport report;
    EXPECT_TRUE(stream_->Read(&report));
    EXPECT_EQ(report.epoch(), kEpoch);
    return report;
  }

  void SendLoad(const proto::WeightVersion& version) {
    proto::InferenceCommand command;
    *command.mutable_load() = version;
    stream_->Write(command);
  }

  proto::WeightVersion Load(const proto::WeightVersion& version) {
    SendLoad(version);
    return NextReport().loaded();
  }

  void SendRequest(const proto::GenerateRequest& request) {
    proto::InferenceCommand command;
    *command.add_generate() = request;
    stream_->Write(command);
  }

  proto::GenerateChunk Collect() {
    proto::GenerateChunk whole;
    while (whole.finish() == proto::GenerateChunk::NOT_FINISHED && !HasFailure()) {
      const proto::InferenceReport report = NextReport();
      for (const proto::GenerateChunk& chunk : report.chunks()) AppendChunk(chunk, whole);
    }
    return whole;
  }

  proto::GenerateChunk Generate(const proto::GenerateRequest& request) {
    SendRequest(request);
    return Collect();
  }

  // Asks the same before and after a training step, ends the job, and returns the later log-probabilities.
  std::vector<float> ServeAroundAStep() {
    AcceptStream();
    const proto::WeightVersion first = coordinator_.published.Take();
    EXPECT_EQ(Load(first).checksum(), first.checksum());
    const proto::GenerateChunk before = Generate(MakeRequest(1, {1, 2, 3}, 4));

    coordinator_.batches.Put(SupervisedBatch(1));
    const proto::WeightVersion second = coordinator_.published.Take();
    EXPECT_EQ(Load(second).checksum(), second.checksum());
    const proto::GenerateChunk after = Generate(MakeRequest(1, {1, 2, 3}, 4));
    EXPECT_EQ(before.sampled().weight_version(), first.version());
    EXPECT_EQ(after.sampled().weight_version(), second.version());
    EXPECT_NE(before.sampled().logprobs(0), after.sampled().logprobs(0));
    coordinator_.batches.Put(std::nullopt);
    coordinator_.stream_endings.Put(grpc::Status::OK);
    return {after.sampled().logprobs().begin(), after.sampled().logprobs().end()};
  }

  ScratchFolder scratch_;
  std::string address_ = "unix:" + (scratch_.path() / "socket").string();
  ScriptedCoordinator coordinator_;
  std::unique_ptr<grpc::Server> server_;
  std::deque<Worker> workers_;
  Stream* stream_ = nullptr;
};

proto::WeightVersion Version(uint64_t version, uint64_t checksum = 0, const std::string& location = "") {
  proto::WeightVersion weights;
  weights.set_version(version);
  weights.set_checksum(checksum);
  weights.set_location(location);
  return weights;
}

TEST_F(WorkerTest, ServesTheModelsOwnWeightsUntilTheJobEnds) {
  std::future<absl::Status> worker = Start({.inference = true, .trainer = true});
  AcceptStream();
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(coordinator_.spec.model().folder(), {.random_init = true}));
  EXPECT_EQ(Load(Version(1)).checksum(), model->Checksum());

  const proto::GenerateRequest request = MakeRequest(5, {1, 2, 3}, 6);
  const proto::GenerateChunk result = Generate(request);
  EXPECT_EQ(result.request_id(), 5);
  EXPECT_EQ(result.sampled().tokens_size(), 6);
  ExpectMatchesWholePass(*model, request, result);

  SendRequest(MakeRequest(6, {1}, 1000));  // The job ends in the middle of it.
  NextReport();
  coordinator_.stream_endings.Put(grpc::Status::OK);
  EXPECT_OK(worker.get());
}

TEST_F(WorkerTest, SamplesNothingBetweenAStepAndItsLoadCommand) {
  AskForTraining();
  std::future<absl::Status> worker = Start({.inference = true, .trainer = true});
  AcceptStream();
  const proto::WeightVersion first = coordinator_.published.Take();
  Load(first);
  coordinator_.batches.Put(SupervisedBatch(1));
  const proto::WeightVersion second = coordinator_.published.Take();

  SendRequest(MakeRequest(1, {1, 2, 3}, 4));
  SendLoad(first);  // These weights are gone.
  SendLoad(second);
  const proto::InferenceReport report = NextReport();
  EXPECT_EQ(report.loaded().version(), second.version());
  EXPECT_EQ(report.chunks_size(), 0);
  EXPECT_EQ(Collect().sampled().weight_version(), second.version());
  coordinator_.stream_endings.Put(grpc::Status::OK);
  EXPECT_OK(worker.get());
}

class WorkerRolesTest : public WorkerTest, public ::testing::WithParamInterface<int> {};

TEST_P(WorkerRolesTest, SamplesTheSameWithTheRolesApartOrTogether) {
  AskForTraining(/*lora_rank=*/GetParam());
  std::future<absl::Status> both = Start({.inference = true, .trainer = true});
  const std::vector<float> together = ServeAroundAStep();
  EXPECT_OK(both.get());

  std::future<absl::Status> sampler = Start({.inference = true});
  std::future<absl::Status> trainer = Start({.trainer = true});
  EXPECT_THAT(ServeAroundAStep(), ::testing::Pointwise(::testing::FloatNear(1e-5), together));
  EXPECT_OK(sampler.get());
  EXPECT_OK(trainer.get());
}

INSTANTIATE_TEST_SUITE_P(LoraRank, WorkerRolesTest, ::testing::Values(0, 2));

TEST_F(WorkerTest, LoadsItsOwnWeightsFromMemoryEvenWhenItWritesThem) {
  AskForTraining();
  coordinator_.write_weights = true;
  std::future<absl::Status> worker = Start({.inference = true, .trainer = true});
  AcceptStream();
  const proto::WeightVersion first = coordinator_.published.Take();
  ASSERT_TRUE(fs::remove(fs::path(first.location()) / "model.safetensors"));
  EXPECT_EQ(Load(first).checksum(), first.checksum());
  coordinator_.stream_endings.Put(grpc::Status::OK);
  EXPECT_OK(worker.get());
  EXPECT_FALSE(fs::exists(first.location()));
}

TEST_F(WorkerTest, ReportsFailedLoadsAndGoesOnOnlyUnderTheNextGoodWeights) {
  const std::string& folder = coordinator_.spec.model().folder();
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(folder, {.random_init = true, .seed = 9}));
  const fs::path whole = scratch_.path() / "whole", cut = scratch_.path() / "cut";
  ASSERT_OK(model->Save(whole));
  ASSERT_OK(model->Save(cut));
  fs::resize_file(cut / "model.safetensors", fs::file_size(cut / "model.safetensors") - 1);

  std::future<absl::Status> worker = Start({.inference = true});
  AcceptStream();
  Load(Version(1));
  proto::GenerateRequest request = MakeRequest(1, {1, 2, 3}, 2000);
  SendRequest(request);
  proto::GenerateChunk before = NextReport().chunks(0);
  const std::pair<proto::WeightVersion, std::string> failures[] = {
      {Version(2, model->Checksum(), cut), "model.safetensors"},
      {Version(3, model->Checksum(), scratch_.path() / "deleted"), "deleted"},
      {Version(4, /*checksum=*/123, whole), "checksum"}};
  for (const auto& [version, cause] : failures) {
    SendLoad(version);
    proto::InferenceReport report = NextReport();
    for (; version.version() == 2 && report.chunks_size() > 0; report = NextReport()) {
      AppendChunk(report.chunks(0), before);
    }
    EXPECT_EQ(report.load_failed().version(), version.version());
    EXPECT_THAT(report.load_failed().error(), HasSubstr(cause));
    EXPECT_FALSE(report.has_loaded());
  }
  ASSERT_EQ(before.sampled().weight_version(), 1);

  EXPECT_EQ(Load(Version(5, model->Checksum(), whole)).version(), 5);
  const proto::GenerateChunk after = NextReport().chunks(0);
  EXPECT_EQ(after.sampled().weight_version(), 5);
  // Every position was computed again, but only the new one's routing may be reported.
  request.mutable_tokens()->MergeFrom(before.sampled().tokens());
  request.set_routing_from(before.sampled().routing().positions());
  ExpectMatchesWholePass(*model, request, after);
  EXPECT_EQ(after.sampled().routing().positions(), 1);
  coordinator_.stream_endings.Put(grpc::Status::OK);
  EXPECT_OK(worker.get());
}

TEST_F(WorkerTest, StopsSamplingOnANotice) {
  absl::Notification left;
  std::future<absl::Status> worker = Start({.inference = true, .leave = [&] { left.Notify(); }});
  AcceptStream();
  Load(Version(1));
  workers_.back().Preempt();
  workers_.back().Preempt();
  SendRequest(MakeRequest(1, {1, 2, 3}, 4));
  EXPECT_THAT(worker.get(), StatusIs(absl::StatusCode::kCancelled, HasSubstr("preempted")));
  EXPECT_TRUE(left.HasBeenNotified());
  workers_.clear();
  proto::InferenceReport report;
  EXPECT_FALSE(stream_->Read(&report));
}

TEST_F(WorkerTest, EndsWhenItsLeaseIsRevoked) {
  coordinator_.lease_revoked = true;
  EXPECT_THAT(Start({.inference = true}).get(), StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("lease")));
}

TEST_F(WorkerTest, EndsWhenTheStreamBreaks) {
  coordinator_.stream_endings.Put({grpc::StatusCode::UNAVAILABLE, "going down"});
  EXPECT_THAT(Start({.inference = true}).get(), StatusIs(absl::StatusCode::kUnavailable, HasSubstr("going down")));
}

TEST_F(WorkerTest, EndsWhenThereIsNoCoordinator) {
  const WorkerOptions options{
      .coordinator = address_ + "-absent", .inference = true, .join_timeout = absl::Milliseconds(50)};
  EXPECT_THAT(Start(options).get(), StatusIs(absl::StatusCode::kDeadlineExceeded, HasSubstr("cannot join")));
}

TEST_F(WorkerTest, CallsAnUnusableJobBadInput) {
  EXPECT_THAT(Start({.trainer = true}).get(), IsBadInput("only evaluates"));
  coordinator_.spec.mutable_engine()->set_kv_cache_bytes(10);
  EXPECT_THAT(Start({.inference = true}).get(), IsBadInput("too small"));
  coordinator_.spec.mutable_model()->set_folder(scratch_.path());
  EXPECT_THAT(Start({.inference = true}).get(), IsBadInput("config.json"));
}

}  // namespace
}  // namespace baton
