#include "inference/engine.h"

#include <ATen/Parallel.h>

#include <cmath>
#include <fstream>
#include <map>
#include <random>
#include <set>

#include "base/files.h"
#include "base/json.h"
#include "base/testing.h"
#include "inference/image_cache.h"
#include "inference/test_support.h"
#include "model/image/patches.h"
#include "model/model.h"
#include "model/packed_batch.h"

namespace baton {
namespace {

using ::testing::ElementsAreArray;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Chunk = proto::GenerateChunk;
using Tokens = std::vector<int32_t>;

constexpr char kGoldenFolder[] = "model/testdata/tiny-v41";

std::unique_ptr<Model> LoadTestModel(const std::string& name) {
  const ScratchFolder scratch;
  return Model::Load(WriteTestModel(name, scratch.path()), {.random_init = true}).value();
}

// With at least so many pages. A few of them leave room for only two sequences' windows.
std::unique_ptr<Engine> MakeEngine(const Model& model, int max_batch_tokens = 0, int pages = 100,
                                   proto::EngineSpec spec = {}) {
  const CacheShape shape = CacheShape::For(model.facts(), spec.draft_tokens()).value();
  const int64_t bytes = pages * shape.page_bytes, for_windows = (pages < 50 ? 2 : pages) * shape.slot_bytes;
  spec.set_max_batch_tokens(max_batch_tokens);
  spec.set_kv_cache_bytes(bytes + (shape.slot_bytes == 0 ? 0 : std::max(bytes / 3, for_windows)));
  return Engine::Create(model, spec).value();
}

proto::EngineSpec WithDrafts(int draft_tokens) {
  proto::EngineSpec spec;
  spec.set_draft_tokens(draft_tokens);
  return spec;
}

Chunk Generate(Engine& engine, const proto::GenerateRequest& request) {
  return GenerateAll(engine, {&request, 1}).value().front();
}

Tokens RandomTokens(int count, int seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = random() % 50;
  return tokens;
}

void ExpectSameBits(const Chunk& actual, const Chunk& expected) {
  EXPECT_THAT(actual.sampled().tokens(), ElementsAreArray(expected.sampled().tokens()));
  EXPECT_THAT(actual.sampled().logprobs(), ElementsAreArray(expected.sampled().logprobs()));
}

TEST(Engine, GivesTheGoldenGreedyTokensInBothKvModes) {
  ASSERT_OK_AND_ASSIGN(const Json golden, ReadJsonFile(fs::path(kGoldenFolder) / "expected.json"));
  for (const std::string mode : {"exact", "kv"}) {
    ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(kGoldenFolder, {.exact_kv = mode == "exact"}));
    proto::GenerateRequest request = MakeRequest(1, golden["input_ids"], golden[mode]["greedy_ids"].size());
    request.mutable_sampling()->set_temperature(0);
    for (const auto [chunk, drafts] : {std::pair(7, 0), {512, 0}, {512, 5}}) {
      SCOPED_TRACE(absl::StrCat(mode, " in chunks of ", chunk));
      const std::unique_ptr<Engine> engine = MakeEngine(*model, chunk, 100, WithDrafts(drafts));
      for (const Chunk& result : {Generate(*engine, request), /*from the cache*/ Generate(*engine, request)}) {
        EXPECT_THAT(result.sampled().tokens(), ElementsAreArray(golden[mode]["greedy_ids"].get<Tokens>()));
        EXPECT_THAT(result.sampled().logprobs(),
                    Pointwise(FloatNear(2e-4), golden[mode]["greedy_logprob"].get<std::vector<float>>()));
      }
    }
  }
}

// Requests that arrive at random moments and often start like earlier ones: siblings, next turns and branches.
class RandomTraffic {
 public:
  RandomTraffic(const Model& model, int seed)
      : model_(model),
        random_(seed),
        engine_(MakeEngine(model, Between(1, 40), /*pages=*/seed % 2 == 0 ? 6 : 100,
                           WithDrafts(seed % (model.facts().draft_block + 1)))) {}

  void RunAndCheck() {
    for (int id = 0; id < 12; ++id) {
      requests_.push_back(NextRequest(id));
      engine_->Add(requests_.back());
      for (int steps = Between(-6, 12); steps > 0; --steps) Step();
    }
    while (!engine_->idle()) Step();
    EXPECT_EQ(engine_->held_bytes(), 0);
    for (const proto::GenerateRequest& request : requests_) {
      EXPECT_EQ(results_[request.id()].sampled().tokens_size(), request.max_new_tokens());
      ExpectMatchesWholePass(model_, request, results_[request.id()]);
      ExpectSameBits(results_[request.id()], Generate(*MakeEngine(model_), request));
    }
  }

 private:
  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  proto::GenerateRequest NextRequest(int id) {
    Tokens prompt = RandomTokens(Between(1, 40), random_());
    if (const int earlier = Between(-2, id - 1); earlier >= 0) {
      prompt = WholeSequence(requests_[earlier], results_[earlier]);
      if (Between(0, 1) == 0) prompt.resize(requests_[earlier].tokens_size());
      if (Between(0, 1) == 0) prompt.resize(Between(1, 50), id);
      prompt.resize(std::min<size_t>(prompt.size(), 60));
    }
    proto::GenerateRequest request = MakeRequest(id, prompt, Between(1, 12));
    constexpr float kTemperatures[] = {0, 0.6, 1, 20};
    request.mutable_sampling()->set_temperature(kTemperatures[Between(0, 3)]);
    request.mutable_sampling()->set_top_p(Between(0, 1) == 0 ? 0.8 : 0);
    request.set_routing_from(Between(0, 1) * Between(0, request.tokens_size()));
    return request;
  }

  void Step() {
    const proto::InferenceReport report = engine_->Step().value();
    for (const Chunk& chunk : report.chunks()) {
      Chunk& whole = results_[chunk.request_id()];
      if (chunk.sampled().has_routing()) {
        EXPECT_EQ(chunk.sampled().routing().first_position(),
                  requests_[chunk.request_id()].routing_from() + whole.sampled().routing().positions());
      }
      AppendChunk(chunk, whole);
    }
  }

  const Model& model_;
  std::mt19937 random_;
  std::unique_ptr<Engine> engine_;
  std::vector<proto::GenerateRequest> requests_;
  std::map<uint64_t, Chunk> results_;
};

class ArchitectureTest : public ::testing::TestWithParam<std::string> {
 protected:
  const std::unique_ptr<Model> model_ = LoadTestModel(GetParam());
};

TEST_P(ArchitectureTest, GivesTheSameBitsUnderAnyChunkingBatchingSharingEvictionAndDrafting) {
  for (int seed = 0; seed < 10 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomTraffic(*model_, seed).RunAndCheck();
  }
}

TEST_P(ArchitectureTest, ComputesAGroupsPromptOnceAndANextTurnsNewTokensOnly) {
  for (const int length : {1, 16, 37}) {
    const std::unique_ptr<Engine> engine = MakeEngine(*model_, /*max_batch_tokens=*/10);
    std::vector<proto::GenerateRequest> group(8);
    for (int id = 0; id < 8; ++id) group[id] = MakeRequest(id, RandomTokens(length, 0), 1);
    ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine, group));
    EXPECT_EQ(engine->counts().computed_tokens, length);
    for (int id = 0; id < 8; ++id) ExpectMatchesWholePass(*model_, group[id], results[id]);

    Tokens history = WholeSequence(group[3], results[3]);
    history.insert(history.end(), {7, 8, 9});
    const proto::GenerateRequest next_turn = MakeRequest(8, history, 1);
    ExpectMatchesWholePass(*model_, next_turn, Generate(*engine, next_turn));
    EXPECT_EQ(engine->counts().computed_tokens, length + 4);

    // A sibling that comes late.
    ExpectSameBits(Generate(*engine, group[5]), results[5]);
    EXPECT_EQ(engine->counts().computed_tokens, length + 5);
  }
}

TEST_P(ArchitectureTest, ActsLikeAColdEngineAfterTheWeightsChange) {
  const std::unique_ptr<Engine> engine = MakeEngine(*model_);
  proto::GenerateRequest running = MakeRequest(1, RandomTokens(40, 1), 5);
  engine->Add(running);
  ASSERT_OK_AND_ASSIGN(const proto::InferenceReport before, engine->Step());
  for (const Parameter& parameter : model_->weights().parameters()) parameter.value.mul_(1.1);
  engine->AdoptWeights(2);

  Chunk after;
  while (!engine->idle()) AppendChunk(engine->Step().value().chunks(0), after);
  EXPECT_EQ(after.sampled().weight_version(), 2);
  const proto::GenerateRequest again = running;
  running.set_routing_from(running.tokens_size());
  running.add_tokens(before.chunks(0).sampled().tokens(0));
  ExpectMatchesWholePass(*model_, running, after);

  ExpectSameBits(Generate(*engine, again), Generate(*MakeEngine(*model_), again));
}

TEST_P(ArchitectureTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  const proto::GenerateRequest request = MakeRequest(1, RandomTokens(700, 2), 3);
  at::set_num_threads(3);
  const Chunk threaded = Generate(*MakeEngine(*model_), request);
  at::set_num_threads(1);
  ExpectSameBits(threaded, Generate(*MakeEngine(*model_, 61), request));
}

TEST_P(ArchitectureTest, ResumesFromDiskOnAnotherEngineAndComputesADamagedBlockAgain) {
  const ScratchFolder scratch;
  proto::EngineSpec spec;
  spec.set_disk_cache_bytes(1 << 30);
  spec.set_disk_cache_folder(scratch.path());
  const proto::GenerateRequest request = MakeRequest(1, RandomTokens(1100, 3), 3);
  const Chunk first = Generate(*MakeEngine(*model_, 64, 100, spec), request);
  const auto resume = [&] {
    const std::unique_ptr<Engine> engine = MakeEngine(*model_, 64, 100, spec);
    const Chunk resumed = Generate(*engine, request);
    ExpectSameBits(resumed, first);
    EXPECT_EQ(resumed.sampled().routing().experts_size(), first.sampled().routing().experts_size());
    return engine->counts();
  };
  const EngineCounts whole = resume();
  EXPECT_GE(whole.restored_tokens, 1024);
  EXPECT_LT(whole.computed_tokens, 200);

  const std::vector<fs::path> files(fs::directory_iterator(scratch.path()), {});
  ASSERT_EQ(files.size(), 4);
  std::fstream(files[0]).seekp(40).put('\xa5');
  fs::resize_file(files[1], 3);
  fs::copy_file(files[3], files[2], fs::copy_options::overwrite_existing);
  EXPECT_EQ(resume().restored_tokens, whole.restored_tokens / 4);
  EXPECT_EQ(resume().restored_tokens, whole.restored_tokens) << "the blocks were not written again";

  model_->weights().parameters().front().value.mul_(1.1);
  const std::unique_ptr<Engine> changed = MakeEngine(*model_, 0, 100, spec);
  ExpectMatchesWholePass(*model_, request, Generate(*changed, request));
  EXPECT_EQ(changed->counts().restored_tokens, 0);
}

TEST_P(ArchitectureTest, BringsEvictedRequestsBackFromHostMemory) {
  proto::EngineSpec spec;
  spec.set_host_cache_bytes(1 << 30);
  const std::unique_ptr<Engine> engine = MakeEngine(*model_, 0, /*pages=*/40, spec);
  std::vector<proto::GenerateRequest> requests(3);
  for (int turn = 0; turn < 2; ++turn) {
    for (int id = 0; id < 3; ++id) requests[id] = MakeRequest(id, RandomTokens(512 + turn * id, id), 20);
    ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine, requests));
    for (int id = 0; id < 3; ++id) ExpectMatchesWholePass(*model_, requests[id], results[id]);
  }
  // Without pages to fill, a model with only windows has room for all.
  if (GetParam() != "v41_window_only") {
    EXPECT_GE(engine->counts().restored_tokens, 256);
  }
}

INSTANTIATE_TEST_SUITE_P(Engine, ArchitectureTest,
                         ::testing::Values("llama", "qwen3_moe", "v41_window_only", "v41_odd_ratios", "v41_pool",
                                           "v41_draft"),
                         [](const auto& info) { return info.param; });

TEST(Engine, RunsTheDecoderOnlyOverThePromptsTail) {
  const std::unique_ptr<Model> model = LoadTestModel("v41_pool");  // Two of its layers, with windows of 7.
  for (const bool bounded : {false, true}) {
    proto::EngineSpec spec;
    spec.set_bounded_replay(bounded);
    const std::unique_ptr<Engine> engine = MakeEngine(*model, 10, 100, spec);
    Generate(*engine, MakeRequest(1, RandomTokens(200, 0), 1));
    EXPECT_EQ(engine->counts().decoder_tokens, bounded ? 7 : 2 * 6 + 1);
  }
}

TEST(Engine, AllocatesWhatThePapersFormulaSays) {
  ASSERT_OK_AND_ASSIGN(const auto model, Model::Load(kGoldenFolder));
  // Entries of 96 and keys of 32 values in FP4. Two layers store one for 2 tokens, and one for each token.
  constexpr int64_t kPerToken = (96 / 2 + 96 / 16 + 32 / 2 + 1) * 2;
  // Ten windows of 8 in FP8, and two compressors' open groups.
  constexpr int64_t kPerPosition = 10 * (96 + 96 / 32), kOpenGroup = 2 * 96 * 4;
  constexpr int64_t kWindows = 8 * kPerPosition + 2 * 2 * kOpenGroup;
  for (const int context : {160, 1600, 16000}) {
    proto::EngineSpec spec;
    spec.set_max_context(context);
    spec.set_max_sequences(1);
    spec.set_max_batch_tokens(64);
    ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create(*model, spec));
    // Two spare pages, the prompt's snapshot, scratch rows, and each table's alignment.
    const int64_t formula = (context + 2 * 16) * kPerToken + 2 * kWindows + 64 * (kPerPosition + 2 * kOpenGroup);
    EXPECT_GE(engine->allocated_bytes(), formula);
    EXPECT_LT(engine->allocated_bytes(), formula + 64 * std::ssize(model->facts().streams));
    if (context > 2000) continue;
    engine->Add(MakeRequest(1, RandomTokens(context - 16, 0), 5));
    while (engine->Step().value().chunks().empty()) continue;
    EXPECT_EQ(engine->held_bytes(), (context - 16) * kPerToken + kWindows);
  }
}

// Many seeds continue one prompt. Each token that a proposal may have supplied must follow the
// distribution that a whole pass gives after the tokens before it.
TEST(Engine, KeepsTheDistributionWhileItSpeculates) {
  constexpr int kSamples = 3000, kVocabulary = 50;
  const std::unique_ptr<Model> model = LoadTestModel("v41_draft");
  const std::unique_ptr<Engine> engine = MakeEngine(*model, 0, 1000, WithDrafts(3));
  std::vector<proto::GenerateRequest> requests(kSamples);
  for (int id = 0; id < kSamples; ++id) requests[id] = MakeRequest(id, {3, 1, 4}, 4);
  ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine, requests));
  EXPECT_GT(engine->counts().accepted_proposals, kSamples / 20);
  EXPECT_GT(engine->counts().proposals - engine->counts().accepted_proposals, kSamples / 20);

  std::vector<Tokens> wholes(kSamples);
  std::vector<PackedSequence> sequences(kSamples);
  for (int i = 0; i < kSamples; ++i) sequences[i].tokens = wholes[i] = WholeSequence(requests[i], results[i]);
  PackedBatch batch(model->facts(), sequences);
  const at::Tensor chances = model->head()(model->Forward(batch).hidden).softmax(1);
  for (const int position : {4, 5, 6}) {
    std::vector<double> seen(kVocabulary), expected(kVocabulary);
    for (int i = 0; i < kSamples; ++i) {
      ++seen[wholes[i][position]];
      const float* row = chances.const_data_ptr<float>() + batch.rows(i)[position - 1] * kVocabulary;
      for (int token = 0; token < kVocabulary; ++token) expected[token] += row[token];
    }
    double chi_squared = 0;
    for (int token = 0; token < kVocabulary; ++token)
      chi_squared += std::pow(seen[token] - expected[token], 2) / expected[token];
    EXPECT_LT(chi_squared, 105) << "at " << position;  // With 49 degrees of freedom, p is under 1e-5.
  }
}

class ImageTest : public ::testing::Test {
 protected:
  static std::string File(const std::string& name) { return ReadFile("model/image/testdata/" + name).value(); }

  const VisionConfig& vision() const { return *model_->facts().vision; }

  // Each image comes after `gap` tokens of text, and the last ends the prompt. They all have the same size.
  proto::GenerateRequest Illustrated(uint64_t id, const std::vector<std::string>& names, int gap = 3) const {
    proto::GenerateRequest request = MakeRequest(id, {}, 4);
    request.set_seed(0);
    for (const std::string& name : names) {
      for (const int32_t token : RandomTokens(gap, 0)) request.add_tokens(token);
      proto::RequestImage& image = *request.add_images();
      image.set_position(request.tokens_size());
      image.set_file(File(name));
      const int length = SpanTokens(vision(), ReadPatchGrid(vision(), image.file()).value());
      request.mutable_tokens()->Resize(request.tokens_size() + length, vision().image_token);
    }
    return request;
  }

  const std::unique_ptr<Model> model_ = Model::Load(kGoldenFolder).value();
};

TEST_F(ImageTest, TellsImagesApartAndGivesTheSameBitsUnderAnyChunkingAndBatching) {
  std::vector requests = {Illustrated(0, {"rgb.png", "grey.png"}), Illustrated(1, {"rgb.png", "rgb.png"}),
                          Illustrated(2, {"grey.png", "baseline.jpg"}), Illustrated(3, {"rgb.png", "grey.png"}),
                          Illustrated(4, {"rgb.png", "grey.png"}, /*gap=*/0)};
  requests[3].mutable_images()->RemoveLast();  // Its tokens are then text.
  std::vector<Chunk> alone;
  std::set<float> logprobs;
  at::set_num_threads(1);
  for (const proto::GenerateRequest& request : requests) {
    ASSERT_EQ(request.tokens_size(), requests[0].tokens_size() - (request.id() == 4 ? 6 : 0));
    ExpectMatchesWholePass(*model_, request, alone.emplace_back(Generate(*MakeEngine(*model_), request)));
    logprobs.insert(alone.back().sampled().logprobs(0));
  }
  EXPECT_EQ(logprobs.size(), requests.size());

  const std::unique_ptr<Model> packed = Model::Load(kGoldenFolder, {.packed = true}).value();
  for (const auto [chunk, pages, drafts, threads] : {std::tuple(1, 100, 0, 1), {7, 8, 3, 1}, {512, 100, 0, 3}}) {
    at::set_num_threads(threads);
    const std::unique_ptr<Engine> engine = MakeEngine(*packed, chunk, pages, WithDrafts(drafts));
    for (int round = 0; round < 2; ++round) {
      ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine, requests));
      for (size_t i = 0; i < results.size(); ++i) ExpectSameBits(results[i], alone[i]);
    }
    EXPECT_EQ(engine->counts().embedded_images, 3);
  }
  at::set_num_threads(1);
}

TEST_F(ImageTest, RestoresOnlyTheBlocksOfTheSameImage) {
  const ScratchFolder scratch;
  proto::EngineSpec spec;
  spec.set_disk_cache_bytes(1 << 30);
  spec.set_disk_cache_folder(scratch.path());
  for (const auto& [name, restored] : {std::pair("rgb.png", 0), {"grey.png", 0}, {"rgb.png", 256}}) {
    proto::GenerateRequest request = Illustrated(1, {name});
    for (const int32_t token : RandomTokens(400, 1)) request.add_tokens(token);
    const std::unique_ptr<Engine> engine = MakeEngine(*model_, 0, 100, spec);
    ExpectMatchesWholePass(*model_, request, Generate(*engine, request));
    EXPECT_EQ(engine->counts().restored_tokens, restored);
    EXPECT_EQ(engine->counts().embedded_images, restored == 0 ? 1 : 0);
  }
}

TEST_F(ImageTest, EmbedsAgainUnderNewWeights) {
  const std::unique_ptr<Engine> engine = MakeEngine(*model_);
  const proto::GenerateRequest request = Illustrated(1, {"rgb.png"});
  Generate(*engine, request);
  for (const Parameter& parameter : model_->weights().parameters()) {
    if (parameter.name.starts_with("aligner.")) parameter.value.mul_(2);
  }
  engine->AdoptWeights(2);
  ExpectMatchesWholePass(*model_, request, Generate(*engine, request));
}

TEST_F(ImageTest, KeepsTheMostRecentEmbeddingsWithinItsBudget) {
  constexpr int64_t kValues = 1 << 16;
  ImageCache cache(&vision(), /*max_bytes=*/kValues * sizeof(float) * 5 / 2);
  const proto::GenerateRequest request = Illustrated(1, {"rgb.png", "grey.png", "baseline.jpg"});
  Tokens tokens(request.tokens().begin(), request.tokens().end());
  for (const proto::RequestImage& image : request.images())
    ASSERT_OK(cache.Add(1, image.file(), image.position(), tokens));
  const auto embed = [&](const ImagePatches&) { return model_->head().weight->value.new_zeros({kValues}); };
  for (const auto [index, embedded] : {std::pair(0, 1), {1, 2}, {0, 2}, {2, 3}, {0, 3}, {1, 4}}) {
    EXPECT_EQ(cache.At(1, request.images(index).position() + 2, embed).position, request.images(index).position());
    EXPECT_EQ(cache.embedded_spans(), embedded);
  }
}

TEST_F(ImageTest, FailsARequestWithABadImageAlone) {
  std::vector<proto::GenerateRequest> requests(7);
  for (int id = 0; id < 7; ++id) requests[id] = Illustrated(id, {"rgb.png", "grey.png"});
  requests[0].mutable_images(1)->set_file("GIF89a");
  requests[1].mutable_images(0)->mutable_file()->resize(File("rgb.png").size() / 2);
  requests[2].mutable_tokens()->RemoveLast();
  requests[3].mutable_images(0)->set_position(-1);
  requests[4].mutable_images(1)->set_position(INT32_MAX);
  requests[5].mutable_images()->SwapElements(0, 1);
  const char* causes[] = {"image 2: the image must be PNG or JPEG",
                          "truncated",
                          "tokens of its own",
                          "position -1",
                          "tokens of its own",
                          "must follow"};
  ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*MakeEngine(*model_), requests));
  for (int id = 0; id < 6; ++id) EXPECT_THAT(results[id].error(), HasSubstr(causes[id]));
  ExpectMatchesWholePass(*model_, requests[6], results[6]);

  requests[6].mutable_tokens()->Truncate(2);
  EXPECT_THAT(Generate(*MakeEngine(*LoadTestModel("llama")), requests[6]).error(), HasSubstr("no vision tower"));
}

class RequestTest : public ::testing::Test {
 protected:
  const std::unique_ptr<Model> model_ = LoadTestModel("llama");
  const std::unique_ptr<Engine> engine_ = MakeEngine(*model_, /*max_batch_tokens=*/0, /*pages=*/3);
};

TEST_F(RequestTest, DrawsTheSameTokensWhenResumedMidway) {
  const Chunk whole = Generate(*engine_, MakeRequest(1, {1, 2}, 10));
  Tokens resumed = {1, 2};
  resumed.insert(resumed.end(), whole.sampled().tokens().begin(), whole.sampled().tokens().begin() + 4);
  EXPECT_THAT(Generate(*MakeEngine(*model_), MakeRequest(1, resumed, 6)).sampled().tokens(),
              ElementsAreArray(whole.sampled().tokens().begin() + 4, whole.sampled().tokens().end()));
}

TEST_F(RequestTest, EndsWithAStopTokenEvenAtItsLimit) {
  proto::GenerateRequest request = MakeRequest(1, {1, 2}, 1);
  const Chunk unstopped = Generate(*engine_, request);
  EXPECT_EQ(unstopped.finish(), Chunk::LENGTH);
  request.add_stop_tokens(unstopped.sampled().tokens(0));
  for (const int limit : {1, 10}) {
    request.set_max_new_tokens(limit);
    const Chunk stopped = Generate(*engine_, request);
    EXPECT_EQ(stopped.finish(), Chunk::STOP_TOKEN);
    EXPECT_THAT(stopped.sampled().tokens(), ElementsAreArray(unstopped.sampled().tokens()));
  }
}

TEST_F(RequestTest, EndsAtTheContextLimit) {
  proto::EngineSpec spec;
  spec.set_max_context(8);
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create(*model_, spec));
  for (const int length : {5, 8}) {
    const Chunk result = Generate(*engine, MakeRequest(1, RandomTokens(length, 0), INT32_MAX));
    EXPECT_EQ(result.finish(), Chunk::LENGTH);
    EXPECT_EQ(result.sampled().tokens_size(), 8 - length);
  }
  EXPECT_THAT(Generate(*engine, MakeRequest(1, RandomTokens(9, 0), 1)).error(), HasSubstr("the context holds 8"));
}

TEST_F(RequestTest, FailsOnlyWhenItCannotFitAlone) {
  const std::vector requests = {MakeRequest(1, {1}, 40), MakeRequest(2, {2}, 32),
                                MakeRequest(3, RandomTokens(33, 0), 1)};
  ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine_, requests));
  EXPECT_THAT(results[0].error(), HasSubstr("33 tokens does not fit"));
  ExpectMatchesWholePass(*model_, requests[1], results[1]);
  EXPECT_THAT(results[2].error(), HasSubstr("33 tokens does not fit"));
}

TEST_F(RequestTest, FailsAloneWhenItIsMalformed) {
  std::vector<proto::GenerateRequest> requests(8);
  for (int id = 0; id < 8; ++id) requests[id] = MakeRequest(id, {1, 2}, 2);
  requests[0].clear_tokens();
  requests[1].add_tokens(50);
  requests[2].add_tokens(-1);
  requests[3].mutable_sampling()->set_temperature(NAN);
  requests[4].mutable_sampling()->set_top_p(1.5);
  requests[5].set_max_new_tokens(-1);
  requests[6].set_routing_from(-1);
  const char* causes[] = {"no tokens", "token 50",       "token -1",    "temperature",
                          "top-p",     "max_new_tokens", "routing_from"};
  ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine_, requests));
  for (int id = 0; id < 7; ++id) {
    EXPECT_EQ(results[id].finish(), Chunk::FAILED);
    EXPECT_THAT(results[id].error(), HasSubstr(causes[id]));
  }
  ExpectMatchesWholePass(*model_, requests[7], results[7]);
}

TEST_F(RequestTest, FailsAloneWhenItsLogitsAreNotFinite) {
  model_->weights().parameters().front().value[9].fill_(NAN);  // The embedding of token 9.
  const std::vector requests = {MakeRequest(1, {1, 9, 2}, 1), MakeRequest(2, {1, 2}, 1)};
  ASSERT_OK_AND_ASSIGN(const std::vector<Chunk> results, GenerateAll(*engine_, requests));
  EXPECT_THAT(results[0].error(), HasSubstr("not finite"));
  EXPECT_EQ(results[0].sampled().tokens_size(), 0);
  ExpectMatchesWholePass(*model_, requests[1], results[1]);
}

TEST_F(RequestTest, YieldsNothingOnceCancelled) {
  engine_->Add(MakeRequest(1, {1, 2}, 10));
  engine_->Add(MakeRequest(2, {1, 2}, 2));
  EXPECT_EQ(engine_->Step().value().chunks_size(), 2);
  engine_->Cancel(1);
  engine_->Cancel(99);
  ASSERT_OK_AND_ASSIGN(const proto::InferenceReport report, engine_->Step());
  ASSERT_EQ(report.chunks_size(), 1);
  EXPECT_EQ(report.chunks(0).request_id(), 2);
  EXPECT_TRUE(engine_->idle());
}

TEST_F(RequestTest, AlwaysHasRoomForAGivenContext) {
  proto::EngineSpec spec;
  spec.set_max_context(200);
  spec.set_kv_cache_bytes(2 * CacheShape::For(model_->facts()).value().page_bytes);
  proto::GenerateRequest request;
  request.add_tokens(1);
  request.set_max_new_tokens(1000);
  const auto results = GenerateAll(*Engine::Create(*model_, spec).value(), {&request, 1}).value();
  EXPECT_EQ(results[0].finish(), proto::GenerateChunk::LENGTH);
  EXPECT_EQ(results[0].sampled().tokens_size(), 199);
}

TEST_F(RequestTest, NeedsAnEngineWithUsableLimits) {
  proto::EngineSpec spec;
  spec.set_kv_cache_bytes(1000);
  EXPECT_THAT(Engine::Create(*model_, spec), IsBadInput("too small"));
  spec.set_kv_cache_bytes(-1);
  EXPECT_THAT(Engine::Create(*model_, spec), IsBadInput("negative"));
  EXPECT_THAT(Engine::Create(*model_, WithDrafts(1)), IsBadInput("this one has none"));
  EXPECT_THAT(Engine::Create(*LoadTestModel("v41_draft"), WithDrafts(5)), IsBadInput("at most 4"));
  const ModelFacts coprime = {
      .streams = {{.width = 1, .tokens_per_entry = 4096}, {.width = 1, .tokens_per_entry = 4095}}};
  EXPECT_THAT(CacheShape::For(coprime), IsBadInput("common multiple"));
}

}  // namespace
}  // namespace baton
