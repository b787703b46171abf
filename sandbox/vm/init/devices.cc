#include "sandbox/vm/init/devices.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <set>
#include <thread>

#include "sandbox/vm/init/must.h"
#include "sandbox/vm/link/protocol.h"

namespace baton::vm {
namespace {

std::string AwaitDevice(const std::string& what, const std::function<std::string()>& find_name) {
  using namespace std::chrono_literals;
  for (const auto end = std::chrono::steady_clock::now() + 60s; std::chrono::steady_clock::now() < end;) {
    const std::string name = find_name();
    if (!name.empty() && ::access(("/dev/" + name).c_str(), F_OK) == 0) return "/dev/" + name;
    std::this_thread::sleep_for(10ms);
  }
  throw std::runtime_error("the machine's kernel does not show " + what);
}

std::string AwaitDeviceWith(const char* folder, const char* attribute, const std::string& value) {
  return AwaitDevice(value, [&]() -> std::string {
    std::error_code ignored;
    for (const auto& device : std::filesystem::directory_iterator(folder, ignored)) {
      const std::string text = guest::ReadKernelText(device.path() / attribute);
      if (text == value || text == value + '\n') return device.path().filename();
    }
    return "";
  });
}

}  // namespace

void StartDrivers() {
  Must(::mount("proc", "/proc", "proc", 0, nullptr), "mount /proc");
  Must(::mount("sysfs", "/sys", "sysfs", 0, nullptr), "mount /sys");
  Must(::mount("devtmpfs", "/dev", "devtmpfs", 0, nullptr), "mount /dev");
  const std::set<std::filesystem::path> modules(std::filesystem::directory_iterator("/boot-modules"), {});
  for (const std::filesystem::path& module : modules) {
    // Some are for other processors. One that mattered shows as a missing device or file system.
    ::syscall(SYS_finit_module, UniqueFd(::open(module.c_str(), O_RDONLY | O_CLOEXEC)).get(), "", 0);
    ::unlink(module.c_str());
  }
}

UniqueFd OpenPort() {
  const std::string path = AwaitDeviceWith("/sys/class/virtio-ports", "name", kPortName);
  return UniqueFd(Must(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC), "open " + path));
}

std::string FindDisk(const std::string& serial) { return AwaitDeviceWith("/sys/block", "serial", serial); }

std::string FindPersistentMemory(int index) {
  const std::string name = "pmem" + std::to_string(index);
  return AwaitDevice(name, [&] { return std::string(name); });
}

}  // namespace baton::vm
