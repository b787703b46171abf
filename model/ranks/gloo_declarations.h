// Stands in for the headers of Gloo, which LibTorch's ProcessGroupGloo.hpp includes and its package does not ship.
//
// Gloo's code is inside libtorch_cpu. The two classes that we construct, ProcessGroupGloo and its Options, hold Gloo's
// types only through std::shared_ptr, so their layout does not depend on these declarations. Context and Store have
// members only so that inline code in that header compiles. We never use that code.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
class UnboundBuffer;
}  // namespace transport

namespace rendezvous {
class Store {
 public:
  virtual ~Store();
  virtual void set(const std::string& key, const std::vector<char>& value) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& timeout) = 0;
};
}  // namespace rendezvous

}  // namespace gloo
