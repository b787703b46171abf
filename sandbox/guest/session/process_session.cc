#include "sandbox/guest/session/process_session.h"

#include <sys/socket.h>
#include <termios.h>

#include <algorithm>
#include <cerrno>
#include <list>

namespace baton::guest::session {
namespace {

class ProcessSession {
 public:
  ProcessSession(Program& program, wire::Channel guest) : program_(program), guest_(std::move(guest)) {}

  void AddListener(wire::Channel caller) {
    if (caller.Send(Started{program_.pid()})) listeners_.push_back({std::move(caller), news_.size()});
  }

  void Serve() {
    while (guest_ || !listeners_.empty() || program_.has_writers()) {
      std::vector<pollfd> watched = Watched();
      program_.Wait(watched, news_.empty(), [this](Printed printed) {
        if (guest_ && !listeners_.empty()) news_ += wire::ToFrame(std::move(printed));
      });
      DropThoseWhoLeft(watched);
      if (guest_ && program_.ended()) {
        guest_.reset();  // First, so that whoever hears of the end finds the process gone.
        news_ += wire::ToFrame(*program_.ended());
      }
      if (guest_ && watched[0].revents != 0) Admit();
      Feed();
      Tell();
    }
  }

 private:
  struct Listener {
    wire::Channel channel;
    size_t told;  // Of `news_`.
  };
  struct Feeder {
    wire::Channel channel;
    Control request;
    size_t written = 0;
  };

  std::vector<pollfd> Watched() {
    std::vector<pollfd> watched = {{.fd = guest_ ? guest_->fd() : -1, .events = POLLIN},
                                   {.fd = feeders_.empty() ? -1 : program_.input().get(), .events = POLLOUT}};
    for (const Listener& listener : listeners_) {
      watched.push_back({listener.channel.fd(), listener.told < news_.size() ? short{POLLOUT} : short{0}});
    }
    for (const Feeder& feeder : feeders_) watched.push_back({.fd = feeder.channel.fd()});
    return watched;
  }

  void DropThoseWhoLeft(const std::vector<pollfd>& watched) {
    const auto has_left = [&](const auto& caller) {
      return (std::ranges::find(watched, caller.channel.fd(), &pollfd::fd)->revents & (POLLHUP | POLLERR)) != 0;
    };
    listeners_.remove_if(has_left);
    feeders_.remove_if(has_left);
  }

  void Admit() {
    std::optional<wire::Frame> handover = guest_->Receive();
    if (!handover) ::_exit(EXIT_FAILURE);
    wire::Channel caller(wire::TakeFirst(handover->fds));
    const std::optional<wire::Frame> frame = caller.Receive();
    std::optional<Control> request = frame ? frame->As<Control>() : std::nullopt;
    if (!request) return;
    using enum Control::Action;
    if (request->action == kSignal || request->action == kResize) {
      const bool done = request->action == kSignal ? program_.Signal(static_cast<int>(request->signal))
                                                   : program_.Resize(request->columns, request->rows);
      const Failure failure{request->action == kSignal ? Failure::Step::kFind : Failure::Step::kTerminal,
                            request->action == kSignal ? ESRCH : ENOTTY};
      done ? caller.Send(Done{}) : caller.Send(failure);
    } else if ((request->action == kListen ? listeners_.size() : feeders_.size()) >= kMaxListeners) {
      caller.Send(Failure{Failure::Step::kFind, EBUSY});
    } else if (request->action == kListen) {
      AddListener(std::move(caller));
    } else {
      // A terminal has no end but its end-of-file character.
      if (request->action == kCloseInput && program_.has_terminal()) request = Control{kInput, {CEOF}};
      feeders_.push_back({std::move(caller), *std::move(request)});
    }
  }

  void Feed() {
    UniqueFd& input = program_.input();
    for (; !feeders_.empty(); feeders_.pop_front()) {
      Feeder& feeder = feeders_.front();
      const std::string_view rest = std::string_view(feeder.request.input).substr(feeder.written);
      const ssize_t count = ::write(input.get(), rest.data(), rest.size());
      if (count < 0 && errno == EAGAIN) return;
      if (count > 0) feeder.written += count;
      if (count >= 0 && feeder.written < feeder.request.input.size()) return;
      const bool closes = feeder.request.action == Control::Action::kCloseInput;
      if (closes) input.Reset();
      closes || count >= 0 ? feeder.channel.Send(Done{}) : feeder.channel.Send(Failure{Failure::Step::kInput, EPIPE});
    }
  }

  void Tell() {
    listeners_.remove_if([this](Listener& listener) {
      const std::string_view rest = std::string_view(news_).substr(listener.told);
      const ssize_t count = rest.empty() ? 0 : ::send(listener.channel.fd(), rest.data(), rest.size(), MSG_DONTWAIT);
      if (count < 0) return errno != EAGAIN;
      listener.told += count;
      return !guest_ && listener.told == news_.size();
    });
    if (std::ranges::any_of(listeners_, [this](const Listener& other) { return other.told < news_.size(); })) return;
    news_.clear();
    for (Listener& listener : listeners_) listener.told = 0;
  }

  Program& program_;
  std::optional<wire::Channel> guest_;  // Empty once the process has ended.
  std::list<Listener> listeners_;
  std::list<Feeder> feeders_;  // Served in order.
  std::string news_;           // Frames that some listener has yet to get.
};

}  // namespace

void ServeProcess(const StartProcess& request, wire::Channel starter, wire::Channel guest,
                  const Surroundings& surroundings) {
  Program program(surroundings);
  if (const std::optional<Failure> failure = program.Start(request)) {
    starter.Send(*failure);
    return;
  }
  program.StartClock(request.timeout_millis);
  const pid_t pid = program.pid();
  ::send(guest.fd(), &pid, sizeof pid, 0);
  ProcessSession session(program, std::move(guest));
  session.AddListener(std::move(starter));
  session.Serve();
}

}  // namespace baton::guest::session
