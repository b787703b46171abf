#include "sandbox/guest/session/folder_watch.h"

#include <poll.h>
#include <sys/inotify.h>

#include <cerrno>
#include <map>
#include <utility>

#include "sandbox/guest/session/folder_names.h"
#include "sandbox/guest/session/protocol.h"

namespace baton::guest::session {
namespace {

// Methods return false, with errno set, on failure.
class FolderWatch {
 public:
  FolderWatch(const std::string& root, bool recursive, wire::Channel& node)
      : root_(root), recursive_(recursive), node_(node) {}

  bool Serve() {
    if (!events_.valid() || !Add("", false) || !node_.Send(Done{})) return false;
    while (true) {
      pollfd watched[2] = {{.fd = node_.fd(), .events = POLLRDHUP}, {.fd = events_.get(), .events = POLLIN}};
      ::poll(watched, 2, -1);
      if (watched[0].revents != 0) return true;
      alignas(inotify_event) char bytes[16 << 10];
      const ssize_t count = ::read(events_.get(), bytes, sizeof bytes);
      for (ssize_t offset = 0; offset < count;) {
        const auto& event = *reinterpret_cast<const inotify_event*>(bytes + offset);
        if (!Report(event)) return false;
        offset += sizeof event + event.len;
      }
    }
  }

 private:
  // `is_new` reports what the folder holds already, which was made before we could watch.
  bool Add(const std::string& name, bool is_new) {
    constexpr uint32_t kEvents = IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR;
    const std::string path = Join(root_, name);
    const uint32_t extra = name.empty() ? IN_DELETE_SELF | IN_MOVE_SELF : IN_DONT_FOLLOW;
    const int watch = ::inotify_add_watch(events_.get(), path.c_str(), kEvents | extra);
    if (watch < 0) return !name.empty() && errno != ENOSPC && errno != ENOMEM;
    names_[watch] = name;
    if (!recursive_) return true;
    for (const std::string& entry : NamesIn(path).value_or(std::vector<std::string>())) {
      if (is_new && !node_.Send(Noticed{Noticed::Kind::kCreated, Join(name, entry)})) return false;
      if (!Add(Join(name, entry), is_new)) return false;
    }
    return true;
  }

  void Drop(const std::string& name) {
    std::erase_if(names_, [&](const auto& entry) {
      if (entry.second != name && !entry.second.starts_with(name + '/')) return false;
      ::inotify_rm_watch(events_.get(), entry.first);
      return true;
    });
  }

  bool Report(const inotify_event& event) {
    const auto is = [&](uint32_t mask) { return (event.mask & mask) != 0; };
    if (is(IN_Q_OVERFLOW | IN_DELETE_SELF | IN_MOVE_SELF)) {
      errno = is(IN_Q_OVERFLOW) ? EOVERFLOW : ENOENT;
      return false;
    }
    if (is(IN_IGNORED)) names_.erase(event.wd);
    if (event.len == 0 || !names_.contains(event.wd)) return true;
    const std::string name = Join(names_[event.wd], event.name);
    using enum Noticed::Kind;
    const Noticed::Kind kind = is(IN_CREATE | IN_MOVED_TO) ? kCreated
                               : is(IN_MODIFY)             ? kWritten
                               : is(IN_DELETE)             ? kRemoved
                               : is(IN_MOVED_FROM)         ? kRenamed
                                                           : kModeChanged;
    if (!node_.Send(Noticed{kind, name})) return false;
    if (!recursive_ || !is(IN_ISDIR)) return true;
    if (kind == kRenamed) Drop(name);
    return kind != kCreated || Add(name, is(IN_CREATE));
  }

  const std::string& root_;
  const bool recursive_;
  wire::Channel& node_;
  const UniqueFd events_{::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
  std::map<int, std::string> names_;  // Of the watched folders, relative to the root.
};

}  // namespace

bool WatchFolder(const std::string& folder, bool recursive, wire::Channel& node) {
  return FolderWatch(folder, recursive, node).Serve();
}

}  // namespace baton::guest::session
