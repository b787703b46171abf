#include "audit/readers/log_file.h"

#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "audit/readers/bytes.h"
#include "audit/readers/fields.h"
#include "audit/readers/json_log.h"
#include "audit/readers/pickle.h"
#include "audit/readers/record_sink.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::audit {
namespace {

constexpr int kMaxWrappers = 2;
constexpr size_t kHeadBytes = 512;

struct Refusal {
  size_t offset;
  std::string_view magic;
  std::string_view message;
};

constexpr Refusal kRefusals[] = {
    {0, "PAR1",
     "Parquet is not read; convert it with pandas.read_parquet(FILE).to_json(OUT, orient='records', lines=True)"},
    {0, "ARROW1", "Arrow is not read; convert it to JSON Lines"},
    {0, "\xFD\x37zXZ", "xz is not read; decompress it, or use gzip or zstd"},
    {0, "BZh", "bzip2 is not read; decompress it, or use gzip or zstd"},
    {257, "ustar", "tar is not read; unpack it, and audit the folder"},
};

bool StartsAsJson(std::string_view head) {
  absl::ConsumePrefix(&head, "\xEF\xBB\xBF");
  head = head.substr(std::min(head.find_first_not_of("[ \t\r\n"), head.size()));
  return absl::ConsumePrefix(&head, "{") && absl::StripLeadingAsciiWhitespace(head).starts_with('"');
}

bool StartsAsPickle(std::string_view head) {
  return head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
}

// Of an Inspect log, these only repeat or describe the samples.
bool IsInspectIndex(std::string_view name) {
  return name.starts_with("_journal/") ||
         IsOneOf(name, {"header.json", "summaries.json", "reductions.json", "results.json"});
}

// Part of a sample that is split over a folder, "samples/ID_epoch_N/".
bool IsInspectChunk(std::string_view name) {
  return name.starts_with("samples/") && name.find('/', name.rfind("_epoch_")) != std::string_view::npos;
}

void ReadPickleLog(Bytes& bytes, RecordSink& sink) {
  const std::string_view data = bytes.Fill(kMaxPickleBytes + 1);
  if (!bytes.status().ok()) return sink.AddError(bytes.status());
  if (data.size() > kMaxPickleBytes) {
    return sink.AddError(BadInput("the pickle is larger than the limit of ", kMaxPickleBytes >> 20, " MiB"));
  }
  absl::StatusOr<Json> content = Unpickle(data);
  if (!content.ok()) return sink.AddError(content.status());
  sink.AddRecord(*content);
}

void ReadContent(Bytes& bytes, bool named_as_log, int wrappers, RecordSink& sink);

void ReadZip(Bytes& zip, int wrappers, RecordSink& sink) {
  const absl::Status status = ForEachZipEntry(zip, [&](const std::string& name, Bytes& content) {
    if (IsInspectIndex(name)) {
      sink.ExpectTrajectories("the Inspect log holds no samples");
      return true;
    }
    if (IsInspectChunk(name) && name.ends_with("/sample.json")) {
      sink.AddError(BadInput(name, ": chunked samples are not read; audit the log that this one was converted from"));
    }
    if (IsInspectChunk(name) || name.starts_with("__MACOSX/")) return true;
    sink.SetEntry(name);
    ReadContent(content, name.empty() || HasLogExtension(name), wrappers, sink);
    sink.SetEntry("");
    // All else that torch.save writes is tensors.
    return !name.ends_with("/data.pkl") && content.status().ok() && !sink.gave_up();
  });
  if (!status.ok()) sink.AddError(status);
}

void ReadContent(Bytes& bytes, bool named_as_log, int wrappers, RecordSink& sink) {
  const std::string_view head = bytes.Fill(kHeadBytes).substr(0, kHeadBytes);
  const bool is_gzip = head.starts_with("\x1F\x8B");
  const bool is_zip = head.starts_with("PK\x03\x04");
  if (is_gzip || is_zip || head.starts_with("\x28\xB5\x2F\xFD")) {
    if (wrappers == kMaxWrappers) return sink.AddError(BadInput("it is compressed more than twice over"));
    if (is_zip) return ReadZip(bytes, wrappers + 1, sink);
    return ReadContent(*(is_gzip ? Gunzipped(bytes) : Unzstded(bytes)), named_as_log, wrappers + 1, sink);
  }
  for (const Refusal& refusal : kRefusals) {
    if (head.substr(std::min(refusal.offset, head.size())).starts_with(refusal.magic) && !StartsAsJson(head)) {
      return sink.AddError(BadInput(refusal.message));
    }
  }
  if (StartsAsPickle(head)) return ReadPickleLog(bytes, sink);

  const std::unique_ptr<Bytes> converted = WideTextAsUtf8(bytes);
  Bytes& text = converted ? *converted : bytes;
  const std::string_view start = text.Fill(kHeadBytes).substr(0, kHeadBytes);
  if (named_as_log || StartsAsJson(start)) return ReadJsonLog(text, sink);
  if (!text.status().ok()) return sink.AddError(text.status());
  if (start.empty()) return sink.SetReasonToSkip("it is empty");
  // The first byte of a msgpack map or array.
  if (!converted && (static_cast<uint8_t>(start[0]) >> 5 == 4 || start[0] == '\xDC' || start[0] == '\xDE') &&
      !start.starts_with("\x89PNG")) {
    return sink.SetReasonToSkip(
        "it is binary, perhaps msgpack; prime-rl's .bin batches hold token ids and no text, so audit its .jsonl files");
  }
  sink.SetReasonToSkip("it is not JSON, JSON Lines, an Inspect .eval or a slime .pt");
}

}  // namespace

bool HasLogExtension(const std::filesystem::path& path) {
  return IsOneOf(absl::AsciiStrToLower(path.extension().string()),
                 {".json", ".jsonl", ".ndjson", ".gz", ".zst", ".eval", ".traj"});
}

void ReadLogFile(const Origin& origin, const LogVisitor& visitor) {
  // A file that was regular a moment ago may be a FIFO now.
  const UniqueFd fd(::open(origin.path.c_str(), O_RDONLY | O_CLOEXEC | (origin.in_folder ? O_NONBLOCK : 0)));
  if (!fd.valid()) return visitor.on_error(origin.path, std::string(ErrnoError("cannot open").message()));
  RecordSink sink(origin, visitor);
  ReadContent(*FileBytes(fd.get()), HasLogExtension(origin.path), /*wrappers=*/0, sink);
  sink.Finish();
}

}  // namespace baton::audit
