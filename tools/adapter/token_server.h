// What vLLM and SGLang have in common.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "tools/adapter/server.h"

namespace baton {

// Each load gives the engine's weights a label that has never been used. An engine that has restarted, or that someone
// else has updated, no longer has it, and no token is taken from one that does not.
class TokenServer : public Server {
 public:
  explicit TokenServer(Link link) : link_(std::move(link)) {}

  absl::Status Probe() final;
  absl::Status Prepare(const proto::WorkerSpec& spec) final;
  absl::Status Load(const std::filesystem::path& folder) final;
  absl::Status Generate(const proto::GenerateRequest& request, const std::stop_token& stop, const Emit& emit) final;

 protected:
  // Checks an engine's tokens, and passes on those that the request asked for.
  class Output {
   public:
    Output(const proto::GenerateRequest& request, const Emit& emit) : request_(request), emit_(emit) {}

    absl::Status Add(const Json& token, const Json& logprob);
    void Flush();

    int64_t received() const { return received_; }

   private:
    const proto::GenerateRequest& request_;
    const Emit& emit_;
    proto::GenerateChunk chunk_;
    int64_t received_ = 0;
    bool stopped_ = false;
  };

  // The fields that both engines spell alike. Each is given, so that none comes from the server's defaults.
  static Json SamplingParams(const proto::GenerateRequest& request);

  // The engines count their random numbers from a request's start, so one that continues needs another seed.
  static int64_t Seed(const proto::GenerateRequest& request);

  // `seen` is the label that the engine has just given.
  absl::Status CheckLabel(const Json& seen) const;

  const Link& link() const { return link_; }
  const std::string& label() const { return label_; }      // Empty if the weights are left alone.
  const std::string& adapter() const { return adapter_; }  // Empty without LoRA.

 private:
  virtual absl::Status CheckSettings(const proto::WorkerSpec& spec) const = 0;
  // How many positions of its context the engine does not let a request use.
  virtual int ReservedPositions() const = 0;
  virtual absl::Status ReplaceWeights(const std::filesystem::path& folder, const std::string& label) const = 0;
  // `verb` is "load" or "unload".
  virtual absl::Status ChangeAdapters(const std::string& verb, const Json& body) const = 0;
  virtual absl::Status Sample(const proto::GenerateRequest& request, const std::stop_token& stop,
                              Output& output) const = 0;

  absl::Status LoadModel(const std::filesystem::path& folder);
  absl::Status LoadAdapter(const std::filesystem::path& folder);

  const Link link_;
  proto::WorkerSpec spec_;
  std::filesystem::path loaded_model_;
  std::string label_;
  std::string adapter_;
};

}  // namespace baton
