#include "sandbox/guest/harness/request_reader.h"

#include <gtest/gtest.h>

#include <string>

#include "sandbox/guest/protocol.h"

namespace baton::guest {
namespace {

using ReaderState = RequestReader::State;

TEST(RequestReader, GivesTheSameRequestWhereverItsBytesAreSplit) {
  const std::string head = "\r\nPOST /v1/messages?beta=true HTTP/1.1\r\nHost: x\n";
  for (const std::string& bytes :
       {head + "content-LENGTH:  11 \r\n\r\nhello\r\nworl",
        head + "Transfer-Encoding: Chunked\r\n\r\n1;a=b\r\nh\r\nA\r\nello\r\nworl\r\n0\r\nTrailer: 1\r\n\r\n"}) {
    for (size_t split = 0; split < bytes.size(); ++split) {
      RequestReader reader;
      ASSERT_EQ(reader.Add(bytes.substr(0, split)), ReaderState::kIncomplete);
      ASSERT_EQ(reader.Add(bytes.substr(split) + "GET / HTTP/1.1"), ReaderState::kComplete);
      const HttpRequest request = reader.Take();
      EXPECT_EQ(request.method + request.target + request.body, "POST/v1/messages?beta=truehello\r\nworl");
    }
  }
}

TEST(RequestReader, RefusesBeforeItHoldsMuch) {
  const auto after = [](const std::string& rest) { return RequestReader().Add("POST / HTTP/1.1\r\n" + rest); };
  const std::string chunked = "Transfer-Encoding: chunked\r\n\r\n";
  EXPECT_EQ(after("Content-Length: " + std::to_string(kMaxHttpBodyBytes) + "\r\n\r\n"), ReaderState::kIncomplete);
  EXPECT_EQ(after("Content-Length: " + std::to_string(kMaxHttpBodyBytes + 1) + "\r\n\r\n"), ReaderState::kTooLarge);
  EXPECT_EQ(after("Content-Length: " + std::string(30, '9') + "\r\n\r\n"), ReaderState::kTooLarge);
  EXPECT_EQ(after(chunked + "1\r\nx\r\nffffffffffffffff\r\n"), ReaderState::kTooLarge);
  for (const std::string& rest : {std::string("Content-Length: -1\r\n"), std::string("Content-Length:\r\n"),
                                  std::string("no colon\r\n"), std::string("Transfer-Encoding: gzip\r\n"),
                                  chunked + "1\r\nxy\r\n", chunked + "\r\n", std::string(kMaxHttpLineBytes + 1, 'x')}) {
    EXPECT_EQ(after(rest), ReaderState::kMalformed) << rest;
  }
  EXPECT_EQ(RequestReader().Add("\x16\x03\x01 hello\n"), ReaderState::kMalformed);
}

}  // namespace
}  // namespace baton::guest
