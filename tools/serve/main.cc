// `baton serve MODEL`.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>

#include "base/exceptions.h"
#include "base/status.h"
#include "inference/threads.h"
#include "model/text/chat_format.h"
#include "tools/serve/serve.h"

namespace baton {
namespace {

void AddOptions(CLI::App& serve, ServeOptions& options) {
  serve.add_option("MODEL", options.model, "A folder, a hub name, or the folder of a LoRA adapter")->required();
  serve.add_flag("--json", options.json, "Print the URL as one JSON document, once the server is ready");
  serve.add_option("--api-key", options.keys, "May be repeated; default $BATON_API_KEY")->allow_extra_args(false);
  serve.add_option("--tls-cert", options.tls_cert, "The server's certificate chain, in PEM")->type_name("FILE");
  serve.add_option("--tls-key", options.tls_key, "Its private key, in PEM")->type_name("FILE");
  serve.add_option("--name", options.name, "What replies call the model (default: MODEL)");
  serve.add_flag("--thinking", options.thinking, "For chat formats that have the switch");
  serve.option_defaults()->always_capture_default();
  const CLI::Range count(0, 1 << 30);
  serve.add_option("--port", options.port, "0 takes a free one")->check(CLI::Range(0, 65535));
  serve.add_option("--host", options.host, "Any other than loopback needs a key and TLS");
  serve.add_option("--chat-format", options.chat_format)->check(CLI::IsMember(ChatFormatNames()));
  serve.add_option("--device", options.device)->check(CLI::IsMember({"cpu", "cuda"}));
  serve.add_option("--kv", options.kv, "Round the KV cache as the architecture does, or keep it exact")
      ->check(CLI::IsMember({"rounded", "exact"}));
  serve.add_option("--threads", options.threads, "0 chooses by the model's size")->check(CLI::Range(0, 4096));
  serve.add_option("--max-context", options.max_context, "0: the model's, or what the KV cache holds")->check(count);
  serve.add_option("--max-sequences", options.max_sequences, "In one forward pass")->check(count);
  serve.add_option("--max-batch-tokens", options.max_batch_tokens, "In one forward pass")->check(count);
  serve.add_option("--kv-cache-mb", options.kv_cache_mb, "An upper bound")->check(CLI::Range(1, 1 << 30));
  serve.add_option("--draft-tokens", options.draft_tokens, "For speculative decoding")->check(count);
}

absl::Status Main(int argc, char** argv) {
  ServeOptions options;
  CLI::App app("", "baton");
  AddOptions(*app.require_subcommand(1)->add_subcommand("serve", "Serve a model through OpenAI's API"), options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return absl::OkStatus();
  } catch (const CLI::ParseError& error) {
    return BadInput(error.what(), "; see `baton serve --help`");
  }
  const char* key = std::getenv("BATON_API_KEY");
  if (options.keys.empty() && key != nullptr && *key != '\0') options.keys = {key};
  return Serve(options);
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  baton::LimitSpinWaiting();
  baton::RemoveOpenMpMarker();
  std::signal(SIGPIPE, SIG_IGN);
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { ::_exit(0); });  // It has nothing to save.
  return baton::ReportAndExitCode(baton::CatchExceptions("baton serve", [&] { return baton::Main(argc, argv); }));
}
