#include "trainer/trainer_role.h"

#include <grpcpp/grpcpp.h>

#include <fstream>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/rpc.h"
#include "base/testing.h"
#include "model/trained_weights.h"
#include "trainer/manifest.h"
#include "trainer/test_support.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Hands out fixed batches, and refuses one call of the test's choice as if the lease were lost.
struct ScriptedCoordinator final : proto::Coordinator::Service {
  grpc::Status Rewind(grpc::ServerContext*, const proto::LeaseRef*, proto::RewindReply* reply) override {
    if (checkpoint.updates() > 0) *reply->mutable_checkpoint() = checkpoint;
    updates = checkpoint.updates();
    return Answer();
  }

  grpc::Status LeaseBatch(grpc::ServerContext*, const proto::LeaseRef*, proto::LeaseBatchReply* reply) override {
    if (updates < std::ssize(batches)) *reply->mutable_batch() = batches[updates];
    return Answer();
  }

  grpc::Status CommitStep(grpc::ServerContext*, const proto::CommitStepRequest* request,
                          proto::Acknowledged*) override {
    updates = request->update();
    metrics[updates] = {request->metrics().begin(), request->metrics().end()};
    return Answer();
  }

  grpc::Status PublishWeights(grpc::ServerContext*, const proto::PublishWeightsRequest* request,
                              proto::WeightVersion* reply) override {
    EXPECT_EQ(request->weights().updates(), updates);
    *reply = published = request->weights();
    checksums[updates].insert(published.checksum());
    return Answer();
  }

  grpc::Status ReportCheckpoint(grpc::ServerContext*, const proto::ReportCheckpointRequest* request,
                                proto::Acknowledged*) override {
    grpc::Status answer = Answer();
    if (answer.ok()) checkpoint = request->checkpoint();
    return answer;
  }

  grpc::Status Answer() {
    return --calls_until_refusal == 0 ? grpc::Status(grpc::FAILED_PRECONDITION, "lease lost") : grpc::Status::OK;
  }

  std::vector<proto::Batch> batches;
  int calls_until_refusal = 0;
  int64_t updates = 0;
  proto::Checkpoint checkpoint;
  proto::WeightVersion published;
  std::map<int64_t, std::set<uint64_t>> checksums;
  std::map<int64_t, std::map<std::string, double>> metrics;
};

// The parameter is the LoRA rank. The job is two supervised updates, then four with a KL term.
class TrainerRoleTest : public testing::TestWithParam<int> {
 protected:
  TrainerRoleTest() {
    job_.settings().set_lora_rank(GetParam());
    job_.settings().set_kl_weight(0.1);
    job_.settings().set_routing_replay(false);
    const std::unique_ptr<Model> model = job_.LoadModel();
    for (int update = 1; update <= 6; ++update) {
      proto::Batch& batch = coordinator_.batches.emplace_back(RandomBatch(model->facts(), update));
      batch.set_update(update);
      batch.set_objective(update <= 2 ? proto::Batch::SUPERVISED : proto::Batch::POLICY);
      batch.set_first_of_phase(update == 1 || update == 3);
      batch.set_checkpoint(update % 2 == 0);
    }
  }

  // As a new worker would, under a new lease.
  absl::Status RunWorker(bool shares_model = true) {
    proto::Lease lease;
    lease.set_epoch(++epoch_);
    *lease.mutable_spec() = job_.spec();
    model_ = job_.LoadModel();
    return RunTrainerRole(*proto::Coordinator::NewStub(Dial(address_)), lease, *model_,
                          {.shares_model = shares_model, .device_turn = [](WeightUpdate f) { return f().status(); }});
  }

  fs::path Folder(const std::string& name) { return fs::path(job_.settings().checkpoint_folder()) / name; }

  std::set<std::string> Folders() {
    std::set<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(Folder(""))) names.insert(entry.path().filename());
    return names;
  }

  TinyJob job_;
  ScriptedCoordinator coordinator_;
  const std::string address_ = "unix:" + (job_.scratch() / "socket").string();
  const std::unique_ptr<grpc::Server> server_ = *Listen(address_, coordinator_);
  std::unique_ptr<Model> model_;
  uint64_t epoch_ = 0;
};

TEST_P(TrainerRoleTest, InterruptionAtAnyCallGivesTheSameWeights) {
  ASSERT_OK(RunWorker());
  const auto unbroken = coordinator_.checksums;
  const int calls = -coordinator_.calls_until_refusal;
  for (int call = 1; call <= calls; ++call) {
    SCOPED_TRACE(call);
    coordinator_.checkpoint.Clear();
    coordinator_.calls_until_refusal = call;
    ASSERT_THAT(RunWorker().message(), HasSubstr("lease lost"));
    ASSERT_OK(RunWorker());
    ASSERT_EQ(coordinator_.checksums, unbroken);
    ASSERT_THAT(Folders(), ElementsAre(coordinator_.checkpoint.name()));
  }
  EXPECT_NE(unbroken.at(5), unbroken.at(6));
}

TEST_P(TrainerRoleTest, ReferenceIsTheModelBeforeTheFirstPolicyBatch) {
  ASSERT_OK(RunWorker());
  EXPECT_EQ(coordinator_.metrics[3].at("kl"), 0);
  EXPECT_GT(coordinator_.metrics[4].at("kl"), 1e-6);
  EXPECT_GT(coordinator_.metrics[4].at("grad_norm"), 0);
}

TEST_P(TrainerRoleTest, PublishesWeightsThatAnotherWorkerCanLoad) {
  ASSERT_OK(RunWorker(/*shares_model=*/false));
  const std::unique_ptr<Model> other = job_.LoadModel();
  ASSERT_OK(LoadTrainedWeights(coordinator_.published.location(), *other));
  EXPECT_EQ(other->Checksum(), coordinator_.published.checksum());
  EXPECT_THAT(Folders(), ElementsAre("update-000006-epoch-1", "weights-000005-epoch-1", "weights-000006-epoch-1"));
}

TEST_P(TrainerRoleTest, DeletesTornLeftoversButNotWhatOthersMade) {
  for (const char* name : {"update-000004-epoch-0.partial", "update-000009-epoch-2", "my-copy"}) {
    ASSERT_OK(WriteFileAtomically(Folder(name) / "model.safetensors", "torn"));
  }
  ASSERT_OK(RunWorker());
  EXPECT_THAT(Folders(), ElementsAre("my-copy", "update-000006-epoch-1", "update-000009-epoch-2"));
}

TEST_P(TrainerRoleTest, ReportsDamageToAnyFileOfACheckpoint) {
  ASSERT_OK(RunWorker());
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(Folder(coordinator_.checkpoint.name()))) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  ASSERT_GE(files.size(), 5);
  for (const fs::path& file : files) {
    ASSERT_OK_AND_ASSIGN(const std::string whole, ReadFile(file));
    std::string flipped = whole;
    flipped[flipped.size() - 2] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2)}) {
      std::ofstream(file, std::ios::binary) << damaged;
      EXPECT_THAT(RunWorker(), IsBadInput(file.filename()));
    }
    fs::remove(file);
    EXPECT_THAT(RunWorker(), IsBadInput(file.filename()));
    std::ofstream(file, std::ios::binary) << whole;
  }
  EXPECT_OK(RunWorker());
}

TEST_P(TrainerRoleTest, RefusesANewerCheckpoint) {
  ASSERT_OK(RunWorker());
  const fs::path path = Folder(coordinator_.checkpoint.name()) / kManifestFile;
  ASSERT_OK_AND_ASSIGN(const std::string manifest, ReadFile(path));
  std::ofstream(path) << absl::StrReplaceAll(manifest, {{R"("version": 1)", R"("version": 2)"}});
  EXPECT_THAT(RunWorker(), IsBadInput("newer Baton"));
}

TEST_P(TrainerRoleTest, OnlyAnAdapterDependsOnItsBase) {
  ASSERT_OK(RunWorker());
  job_.spec().mutable_model()->set_seed(7);
  if (GetParam() == 0) {
    EXPECT_OK(RunWorker());
  } else {
    EXPECT_THAT(RunWorker(), IsBadInput("other weights"));
  }
}

TEST_P(TrainerRoleTest, LossThatIsNotFiniteIsNeitherAppliedNorCommitted) {
  proto::TrainingSequence& sequence = *coordinator_.batches[3].mutable_sequences(0);
  ASSERT_LT(sequence.advantage(), 0);
  for (float& logprob : *sequence.mutable_logprobs()) logprob = -1e4;
  EXPECT_THAT(RunWorker().message(), HasSubstr("update 4: the loss is not finite"));
  EXPECT_EQ(coordinator_.updates, 3);
  EXPECT_EQ(model_->Checksum(), coordinator_.published.checksum());
}

TEST_P(TrainerRoleTest, CommitsABatchWithoutSignal) {
  job_.settings().set_kl_weight(0);
  for (proto::TrainingSequence& sequence : *coordinator_.batches[3].mutable_sequences()) sequence.set_advantage(0);
  ASSERT_OK(RunWorker());
  EXPECT_EQ(coordinator_.metrics[4].at("grad_norm"), 0);
  EXPECT_GT(coordinator_.metrics[4].at("entropy"), 0);
  EXPECT_GT(coordinator_.metrics[4].at("logprob_gap_mean"), 0);
}

INSTANTIATE_TEST_SUITE_P(FullAndLora, TrainerRoleTest, testing::Values(0, 2));

}  // namespace
}  // namespace baton
