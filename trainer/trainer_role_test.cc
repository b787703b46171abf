#include "trainer/trainer_role.h"

#include <grpcpp/grpcpp.h>

#include <fstream>
#include <future>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/clock.h"
#include "base/rpc.h"
#include "base/testing.h"
#include "model/trained_weights.h"
#include "trainer/fake_coordinator.h"
#include "trainer/manifest.h"
#include "trainer/test_support.h"
#include "trainer/trainer.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The parameter is the LoRA rank. The job is two supervised updates, then four with a KL term.
class TrainerRoleTest : public testing::TestWithParam<int> {
 protected:
  TrainerRoleTest() {
    job_.settings().set_lora_rank(GetParam());
    job_.settings().set_kl_weight(0.1);
    job_.settings().set_routing_replay(false);
    coordinator_.batches = job_.TwoPhases();
  }

  // As a new worker would, under a new lease.
  absl::Status RunWorker(bool shares_model = true) {
    model_ = job_.LoadModel();
    role_ = MakeRole(*model_, ++epoch_, shares_model);
    return role_->Run();
  }

  std::unique_ptr<TrainerRole> MakeRole(Model& model, uint64_t epoch, bool shares_model) {
    proto::Lease lease;
    lease.set_epoch(epoch);
    *lease.mutable_spec() = job_.spec();
    const TrainerRoleOptions options{.shares_model = shares_model,
                                     .device_turn = [](WeightUpdate update) { return update().status(); }};
    return std::make_unique<TrainerRole>(*stub_, lease, model, options);
  }

  // Runs `action` before the reply to the first call of that name at that count of updates.
  void At(const std::string& name, int64_t updates, const std::function<void()>& action) {
    coordinator_.before_reply = [=, this, done = false](std::string_view call) mutable {
      if (call == name && coordinator_.updates == updates && !std::exchange(done, true)) action();
      return grpc::Status::OK;
    };
  }

  // After one unbroken run, has `disturb` run the job from its start again and again, with `action` before the reply to
  // each of its calls in turn. A last worker must then reach the same weights, and leave only its checkpoint.
  void AtEachCall(const std::function<grpc::Status()>& action, const std::function<void()>& disturb) {
    std::atomic<int> countdown = 0;
    coordinator_.before_reply = [&](std::string_view) { return --countdown == 0 ? action() : grpc::Status::OK; };
    ASSERT_OK(RunWorker());
    const auto unbroken = coordinator_.checksums;
    EXPECT_NE(unbroken.at(3), unbroken.at(4));
    for (int call = -countdown; call > 0 && !HasFailure(); --call) {
      SCOPED_TRACE(call);
      coordinator_.checkpoints.clear();
      countdown = call;
      disturb();
      ASSERT_OK(RunWorker());
      EXPECT_EQ(coordinator_.checksums, unbroken);
      EXPECT_THAT(coordinator_.damage, IsEmpty());
      EXPECT_THAT(job_.Folders(), ElementsAre(LastCheckpoint().filename()));
    }
  }

  fs::path LastCheckpoint() const { return job_.Folder(coordinator_.checkpoints.back().name()); }

  TinyJob job_;
  FakeCoordinator coordinator_;
  const std::string address_ = "unix:" + (job_.scratch() / "socket").string();
  const std::unique_ptr<grpc::Server> server_ = *Listen(address_, coordinator_);
  const std::unique_ptr<proto::Coordinator::Stub> stub_ = proto::Coordinator::NewStub(Dial(address_));
  std::unique_ptr<Model> model_;
  std::unique_ptr<TrainerRole> role_;
  uint64_t epoch_ = 0;
};

TEST_P(TrainerRoleTest, InterruptionAtAnyCallGivesTheSameWeights) {
  AtEachCall([] { return grpc::Status(grpc::UNAVAILABLE, "reply lost"); },
             [&] { EXPECT_THAT(RunWorker().message(), HasSubstr("reply lost")); });
}

// What does not depend on the kind of weights.
class FullTrainerRoleTest : public TrainerRoleTest {};

TEST_P(FullTrainerRoleTest, NoticeAtAnyCallSavesTheLastCommittedStep) {
  coordinator_.batches.resize(4);
  std::future<absl::Status> saved;
  const auto give_notice = [&] {
    saved = std::async(std::launch::async, [&] { return role_->StopAndSave(absl::InfiniteFuture()); });
    return grpc::Status::OK;
  };
  AtEachCall(give_notice, [&] {
    const absl::Status ended = RunWorker();
    EXPECT_TRUE(ended.ok() || absl::IsCancelled(ended)) << ended;
    EXPECT_OK(saved.get());
    EXPECT_EQ(coordinator_.checkpoints.empty() ? 0 : coordinator_.checkpoints.back().updates(), coordinator_.updates);
  });
}

TEST_P(FullTrainerRoleTest, TrainerThatWakesAfterAnyCallHarmsNothing) {
  coordinator_.batches.resize(4);
  // The successor has the lower epoch, as when it joined first and rewound last.
  const auto run_successor = [&] {
    const std::unique_ptr<Model> model = job_.LoadModel();
    EXPECT_OK(MakeRole(*model, epoch_ - 1, /*shares_model=*/true)->Run());
    return grpc::Status::OK;
  };
  AtEachCall(run_successor, [&] {
    ++epoch_;
    const absl::Status woken = RunWorker(/*shares_model=*/false);
    EXPECT_TRUE(woken.ok() || absl::IsFailedPrecondition(woken)) << woken;
    EXPECT_THAT(job_.Folders(), ElementsAre(LastCheckpoint().filename()));
  });
}

TEST_P(TrainerRoleTest, StepInProgressLeavesTheCheckpointAsItWas) {
  const std::unique_ptr<Model> model = job_.LoadModel();
  ASSERT_OK_AND_ASSIGN(Trainer trainer, Trainer::Create(*model, job_.spec()));
  ASSERT_OK(trainer.Step(coordinator_.batches[0]));
  ASSERT_OK(trainer.SaveCheckpoint(job_.Folder("before")));
  ASSERT_TRUE(coordinator_.batches[2].first_of_phase());
  ASSERT_OK(trainer.Prepare(coordinator_.batches[2]));
  ASSERT_OK(trainer.SaveCheckpoint(job_.Folder("during")));
  EXPECT_EQ(*ReadFile(job_.Folder("before") / kManifestFile), *ReadFile(job_.Folder("during") / kManifestFile));
}

TEST_P(FullTrainerRoleTest, NoticeSkipsACheckpointThatWouldNotFit) {
  constexpr absl::Duration kCheckpointTime = absl::Milliseconds(100);
  coordinator_.before_reply = [&](std::string_view call) {
    if (call == "ReportCheckpoint") absl::SleepFor(kCheckpointTime);
    if (call == "LeaseBatch" && coordinator_.updates == 3) {
      EXPECT_OK(role_->StopAndSave(MonotonicNow() + kCheckpointTime));
    }
    return grpc::Status::OK;
  };
  EXPECT_THAT(RunWorker(), StatusIs(absl::StatusCode::kCancelled));
  EXPECT_EQ(coordinator_.updates, 3);
  EXPECT_THAT(job_.Folders(), ElementsAre("update-000002-epoch-1"));
}

TEST_P(FullTrainerRoleTest, NoticeSavesNoStepWhoseCommitIsInDoubt) {
  coordinator_.before_reply = [&](std::string_view call) {
    return call == "CommitStep" && coordinator_.updates == 4 ? grpc::Status::CANCELLED : grpc::Status::OK;
  };
  ASSERT_FALSE(RunWorker().ok());
  EXPECT_OK(role_->StopAndSave(absl::InfiniteFuture()));
  EXPECT_THAT(job_.Folders(), ElementsAre("update-000002-epoch-1"));
}

TEST_P(FullTrainerRoleTest, FullDiskIsAnErrorThatLeavesNothingPartial) {
  for (const char* name : {"update-000004-epoch-1.partial", "weights-000004-epoch-2.partial"}) {
    At("CommitStep", 4, [&] {
      fs::create_directories(job_.Folder(name));
      fs::create_symlink("/dev/full", job_.Folder(name) / "model.safetensors");
    });
    EXPECT_THAT(RunWorker(/*shares_model=*/epoch_ == 0),
                StatusIs(absl::StatusCode::kResourceExhausted, AllOf(HasSubstr("update 4"), HasSubstr("No space"))));
    EXPECT_FALSE(fs::exists(job_.Folder(name)));
    EXPECT_OK(VerifyManifest(LastCheckpoint()));
  }
  EXPECT_EQ(coordinator_.published.updates(), 3);
}

TEST_P(TrainerRoleTest, ReferenceIsTheModelBeforeTheFirstPolicyBatch) {
  ASSERT_OK(RunWorker());
  EXPECT_EQ(coordinator_.metrics[3].at("kl"), 0);
  EXPECT_GT(coordinator_.metrics[4].at("kl"), 1e-6);
  EXPECT_GT(coordinator_.metrics[4].at("grad_norm"), 0);
}

TEST_P(TrainerRoleTest, PublishesWeightsThatAnotherWorkerCanLoadUntilTrainingIsOver) {
  At("LeaseBatch", 6, [&] {
    const std::unique_ptr<Model> other = job_.LoadModel();
    ASSERT_OK(LoadTrainedWeights(coordinator_.published.location(), *other));
    EXPECT_EQ(other->Checksum(), coordinator_.published.checksum());
    EXPECT_THAT(job_.Folders(),
                ElementsAre("update-000006-epoch-1", "weights-000005-epoch-1", "weights-000006-epoch-1"));
  });
  ASSERT_OK(RunWorker(/*shares_model=*/false));
  EXPECT_THAT(job_.Folders(), ElementsAre("update-000006-epoch-1"));
}

TEST_P(FullTrainerRoleTest, WritesTheWeightsOfASharedModelOnlyWhenAsked) {
  std::vector<bool> written;
  coordinator_.write_weights = true;
  coordinator_.before_reply = [&](std::string_view call) {
    if (call == "PublishWeights") written.push_back(!coordinator_.published.location().empty());
    coordinator_.write_weights = coordinator_.updates == 3;
    return grpc::Status::OK;
  };
  ASSERT_OK(RunWorker());
  EXPECT_THAT(written, ElementsAre(true, false, false, false, true, false, false));
}

TEST_P(FullTrainerRoleTest, DeletesLeftoversButNotWhatIsKeptOrNotItsOwn) {
  for (const char* name : {"update-000004-epoch-0.partial", "weights-000009-epoch-2", "my-copy", "branch-point"}) {
    ASSERT_OK(WriteFileAtomically(job_.Folder(name) / "model.safetensors", "torn"));
  }
  coordinator_.checkpoints_kept = 2;
  ASSERT_OK(RunWorker());
  ASSERT_OK(RunWorker());
  EXPECT_THAT(job_.Folders(), ElementsAre("branch-point", "my-copy", "update-000004-epoch-1", "update-000006-epoch-1"));
}

TEST_P(TrainerRoleTest, ReportsDamageToAnyFileAndGoesOnFromTheCheckpointBefore) {
  coordinator_.checkpoints_kept = 2;
  ASSERT_OK(RunWorker());
  const auto unbroken = coordinator_.checksums;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(LastCheckpoint())) {
    if (entry.is_regular_file()) files.push_back(entry.path().lexically_relative(LastCheckpoint()));
  }
  ASSERT_GE(files.size(), 5);
  for (const fs::path& file : files) {
    const fs::path damaged = LastCheckpoint();
    ASSERT_OK_AND_ASSIGN(std::string bytes, ReadFile(damaged / file));
    bytes[bytes.size() - 2] ^= 0x80;
    std::ofstream(damaged / file, std::ios::binary) << bytes;
    ASSERT_OK(RunWorker());
    EXPECT_THAT(std::exchange(coordinator_.damage, {}), ElementsAre(HasSubstr(file.filename())));
    EXPECT_THAT(job_.Folders(), ElementsAre("update-000004-epoch-1", testing::Ne(damaged.filename())));
  }
  EXPECT_EQ(coordinator_.checksums, unbroken);
}

TEST_P(TrainerRoleTest, StartsAgainWhenEveryCheckpointIsDamaged) {
  coordinator_.checkpoints_kept = 2;
  ASSERT_OK(RunWorker());
  const auto unbroken = coordinator_.checksums;
  fs::resize_file(job_.Folder("update-000006-epoch-1") / "trainer_state/optimizer.safetensors", 100);
  fs::remove_all(job_.Folder("update-000004-epoch-1"));
  ASSERT_OK(RunWorker());
  EXPECT_EQ(coordinator_.damage.size(), 2);
  EXPECT_EQ(coordinator_.checksums, unbroken);
}

TEST_P(FullTrainerRoleTest, RefusesANewerCheckpointAndKeepsIt) {
  ASSERT_OK(RunWorker());
  const fs::path path = LastCheckpoint() / kManifestFile;
  ASSERT_OK_AND_ASSIGN(const std::string manifest, ReadFile(path));
  std::ofstream(path) << absl::StrReplaceAll(manifest, {{R"("version": 1)", R"("version": 3)"}});
  EXPECT_THAT(RunWorker(), IsBadInput("newer Baton"));
  EXPECT_TRUE(fs::exists(path));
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
INSTANTIATE_TEST_SUITE_P(Full, FullTrainerRoleTest, testing::Values(0));

}  // namespace
}  // namespace baton
