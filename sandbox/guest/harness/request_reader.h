// One HTTP/1.1 request, from bytes that a hostile client sends.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace baton::guest {

struct HttpRequest {
  std::string method;
  std::string target;
  std::string body;
};

class RequestReader {
 public:
  enum class State { kIncomplete, kComplete, kMalformed, kTooLarge };

  // Any state but kIncomplete is final, and later bytes are ignored.
  State Add(std::string_view bytes);

  // True once, when the client waits for "100 Continue" before it sends its body.
  bool TakeExpectation() { return std::exchange(expects_continue_, false); }

  HttpRequest Take() { return std::exchange(request_, {}); }

  size_t bytes_held() const { return request_.body.size(); }

 private:
  enum class Part { kRequestLine, kHeaders, kBody, kChunkSize, kChunk, kChunkEnd, kTrailers };

  State ReadLine(std::string_view line);
  State ReadRequestLine(std::string_view line);
  State ReadHeader(std::string_view line);
  State BeginBody();
  State ReadChunkSize(std::string_view line);

  State state_ = State::kIncomplete;
  Part part_ = Part::kRequestLine;
  HttpRequest request_;
  std::string line_;
  std::optional<size_t> length_;
  size_t bytes_left_ = 0;  // Of the body, or of the chunk.
  bool chunked_ = false;
  bool expects_continue_ = false;
};

}  // namespace baton::guest
