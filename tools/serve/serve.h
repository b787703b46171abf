// `baton serve`: a model behind the HTTP APIs of OpenAI and Anthropic.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace baton {

struct ServeOptions {
  std::string model;
  std::string name;  // Empty: `model`.
  std::string host = "127.0.0.1";
  int port = 8000;
  std::vector<std::string> keys;
  std::string tls_cert;
  std::string tls_key;
  std::string chat_format = "auto";
  bool thinking = false;
  std::string device = "cpu";
  std::string kv = "rounded";
  int threads = 0;
  int max_context = 0;
  int max_sequences = 256;
  int max_batch_tokens = 512;
  int64_t kv_cache_mb = 2048;
  int draft_tokens = 0;
  bool json = false;
};

// Returns only with an error.
absl::Status Serve(const ServeOptions& options);

}  // namespace baton
