#include "model/text/turn_format.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "base/text.h"

namespace baton {

Transcript& Transcript::Add(std::string_view text, bool markup) {
  std::vector<TextPart>& parts = runs_.back();
  if (parts.empty() || parts.back().markup != markup) parts.push_back({.markup = markup});
  parts.back().text.append(text);
  return *this;
}

Transcript& Transcript::Images(const Message& message) {
  runs_.resize(runs_.size() + message.images);
  return *this;
}

std::vector<int32_t> Transcript::Encode(const Tokenizer& tokenizer) const {
  std::vector<int32_t> ids = tokenizer.EncodeParts(runs_.front());
  for (size_t i = 1; i < runs_.size(); ++i) {
    ids.push_back(kImagePlaceholder);
    absl::c_copy(tokenizer.EncodeParts(runs_[i]), std::back_inserter(ids));
  }
  return ids;
}

size_t FindEvenInPart(std::string_view text, std::string_view marker) {
  if (const size_t whole = text.find(marker); whole != std::string_view::npos) return whole;
  size_t start = text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(start))) ++start;
  return start;
}

std::string_view RoleName(Role role) {
  constexpr std::string_view kNames[] = {"system", "user", "assistant", "tool"};
  return kNames[static_cast<size_t>(role)];
}

const Message* TurnFormat::Take(Role role, absl::Span<const Message>& messages) {
  if (messages.empty() || messages.front().role != role) return nullptr;
  const Message* first = &messages.front();
  messages.remove_prefix(1);
  return first;
}

bool TurnFormat::IsStop(int32_t id) const { return absl::c_linear_search(stop_tokens(), id); }

std::vector<int32_t> TurnFormat::Prompt(absl::Span<const Message> messages, absl::Span<const Tool> tools) const {
  std::vector<int32_t> ids;
  Transcript out;
  WriteOpening(messages, tools, out);
  while (true) {
    const size_t inputs = std::ranges::find(messages, Role::kAssistant, &Message::role) - messages.begin();
    WriteInputs(messages.first(inputs), out);
    messages.remove_prefix(inputs);
    const Message* reply = Take(Role::kAssistant, messages);
    if (reply != nullptr) WriteReply(*reply, out);
    absl::c_copy(out.Encode(tokenizer()), std::back_inserter(ids));
    if (reply == nullptr) return ids;
    ids.push_back(stop_tokens().front());
    out = Transcript().Markup(TurnSeparator());
  }
}

ParsedReply TurnFormat::ParseReply(absl::Span<const int32_t> ids) const {
  if (!ids.empty() && IsStop(ids.back())) ids.remove_suffix(1);
  return ParseText(ToValidUtf8(tokenizer().Decode(ids)), {});
}

ParsedReply TurnFormat::ParseText(std::string_view text, TextReading reading) const {
  if (reading.unfinished) {
    const std::string_view tail = text.substr(std::min(text.rfind('<'), text.size()));
    for (const std::string_view tag : {"<think>", "</think>"}) {
      if (tag == tail || !tag.starts_with(tail)) continue;
      text.remove_suffix(tail.size());
      break;
    }
  }
  ParsedReply reply{.message = {.role = Role::kAssistant}};
  reply.message.reasoning = TakeReasoning(text);
  if (!reading.calls) {
    reply.message.content = text;
  } else if (reading.unfinished) {
    // The space before a call belongs to it.
    reply.message.content = absl::StripTrailingAsciiWhitespace(text.substr(0, EarliestCall(text)));
  } else {
    ReadReply(text, reply);
  }
  return reply;
}

std::vector<int32_t> TurnFormat::AfterReply(int32_t last_sampled, absl::Span<const Message> messages) const {
  Transcript out;
  WriteInputs(messages, out.Markup(TurnSeparator()));
  std::vector<int32_t> ids = out.Encode(tokenizer());
  if (!IsStop(last_sampled)) ids.insert(ids.begin(), stop_tokens().front());
  return ids;
}

std::vector<int32_t> TurnFormat::RenderReply(const Message& reply) const {
  Transcript out;
  WriteReply(reply, out);
  std::vector<int32_t> ids = out.Encode(tokenizer());
  ids.push_back(stop_tokens().front());
  return ids;
}

}  // namespace baton
