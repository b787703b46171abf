// Real worker processes, as the ranks of one worker, before a coordinator in the test's own process.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/rpc.h"
#include "base/subprocess.h"
#include "base/testing.h"
#include "tools/worker/leasing_coordinator.h"
#include "trainer/test_support.h"

namespace baton {

inline constexpr char kGoldenModel[] = "model/testdata/tiny-v41";

class RanksTest : public testing::Test {
 protected:
  using ServeStream = grpc::ServerReaderWriter<proto::InferenceCommand, proto::InferenceReport>;

  struct Coordinator final : LeasingCoordinator {
    using LeasingCoordinator::LeasingCoordinator;

    grpc::Status Serve(grpc::ServerContext*, ServeStream* stream) override {
      proto::InferenceReport greeting;
      if (stream->Read(&greeting)) serve(*stream);
      return grpc::Status::OK;
    }

    std::function<void(ServeStream&)> serve;  // The job ends when it returns.
  };

  RanksTest() {
    job_.spec().mutable_model()->set_random_init(true);
    job_.spec().set_grace_seconds(kEndlessSeconds);
    job_.spec().set_threads(1);
    job_.settings().set_expert_parallel(true);
  }

  ~RanksTest() override {
    ranks_.clear();
    server_->Shutdown();
  }

  void UseGoldenModel() {
    job_.spec().mutable_model()->set_folder(kGoldenModel);
    job_.spec().mutable_model()->set_random_init(false);
  }

  // 25 million parameters, so that they outweigh all else in a process. Returns their bytes.
  int64_t UseLargeModel() {
    const fs::path folder = job_.scratch() / "large";
    EXPECT_OK(WriteFileAtomically(folder / "config.json", R"({
      "model_type": "qwen3_moe", "vocab_size": 40, "hidden_size": 128, "num_hidden_layers": 16, "head_dim": 8,
      "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16, "moe_intermediate_size": 512,
      "num_experts": 8, "num_experts_per_tok": 2, "max_position_embeddings": 256})"));
    job_.spec().mutable_model()->set_folder(folder);
    return int64_t{16} * 8 * 3 * 128 * 512 * sizeof(float);
  }

  // Every group of a test meets in the same folder, whatever earlier ones left there.
  Subprocess& StartRank(const std::string& role, int rank, int size) {
    return ranks_.emplace_back(
        Subprocess::Spawn({.argv = {"tools/worker/baton-worker", "--coordinator", address_, "--roles", role, "--ranks",
                                    absl::StrCat(size), "--rank", absl::StrCat(rank), "--rendezvous",
                                    job_.scratch() / "rendezvous", "--rank-timeout", absl::StrCat(timeout_seconds_)}})
            .value());
  }

  void StartRanks(const std::string& role, int size) {
    ranks_.clear();
    for (int rank = 0; rank < size; ++rank) StartRank(role, rank, size);
  }

  std::vector<int> ExitCodes() {
    std::vector<int> codes;
    codes.reserve(ranks_.size());
    for (Subprocess& rank : ranks_) codes.push_back(*rank.Wait());
    return codes;
  }

  void RunRanks(const std::string& role, int size) {
    started_ = std::make_unique<absl::Notification>();
    StartRanks(role, size);
    started_->Notify();
    EXPECT_THAT(ExitCodes(), testing::Each(0));
  }

  // For the coordinator's threads, during RunRanks: the most memory that each rank has had, by the kernel's count.
  std::vector<int64_t> PeakBytes() const {
    started_->WaitForNotification();
    std::vector<int64_t> peaks;
    for (const Subprocess& rank : ranks_) {
      const std::string status = ReadFile(absl::StrCat("/proc/", rank.pid(), "/status")).value();
      constexpr std::string_view kKey = "VmHWM:";
      peaks.push_back(std::stoll(status.substr(status.find(kKey) + kKey.size())) << 10);
    }
    return peaks;
  }

  void StartANewRun() {
    coordinator_.checkpoints.clear();
    coordinator_.checksums.clear();
  }

  TinyJob job_;
  Coordinator coordinator_{job_.spec()};
  double timeout_seconds_ = 600;
  std::deque<Subprocess> ranks_;
  std::unique_ptr<absl::Notification> started_;
  const std::string address_ = "unix:" + (job_.scratch() / "socket").string();
  const std::unique_ptr<grpc::Server> server_ = *Listen(address_, coordinator_);
};

}  // namespace baton
