// Requests are held for the whole round trip, and replies pass at once. Neither end can tell that
// from half the delay in each direction, and it needs half as many timer wake-ups.

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <stdexcept>

#include "child.hpp"
#include "site.hpp"

namespace stockbench {
namespace {

class RelayLoop {
 public:
  RelayLoop(int listener, const addrinfo& server, std::chrono::nanoseconds round_trip)
      : listener_(listener), server_(server), round_trip_(round_trip) {
    watch(EPOLL_CTL_ADD, listener_, EPOLLIN);
    watch(EPOLL_CTL_ADD, timer_, EPOLLIN | EPOLLET);
  }

  [[noreturn]] void run() {
    for (std::array<epoll_event, 256> events{};;) {
      const int count = epoll_wait(poller_, events.data(), events.size(), -1);
      for (int i = 0; i < count; ++i) {
        const int fd = events[i].data.fd;
        if (fd == listener_) {
          accept_client();
        } else if (fd != timer_) {
          if ((events[i].events & EPOLLOUT) != 0) deliver(fd, {});
          if ((events[i].events & ~EPOLLOUT) != 0) receive(fd);
        }
      }
      deliver_due();
    }
  }

 private:
  struct End {
    int other = -1;
    bool client = false;
    bool closing = false;
    std::string unsent{};  // Bytes that the socket had no room for.
  };
  struct Request {
    Clock::time_point due;
    int to;
    std::string bytes;  // If empty, close both ends.
  };

  void watch(int operation, int fd, std::uint32_t events) const {
    epoll_event event{events, {.fd = fd}};
    epoll_ctl(poller_, operation, fd, &event);
  }

  void accept_client() {
    const int client = checked(accept(listener_, nullptr, nullptr), "accept");
    for (const addrinfo* at = &server_; at != nullptr; at = at->ai_next) {
      const int server = checked(socket(at->ai_family, SOCK_STREAM, 0), "socket");
      if (connect(server, at->ai_addr, at->ai_addrlen) != 0) {
        close(server);
        continue;
      }
      ends_[client] = {.other = server, .client = true};
      ends_[server] = {.other = client};
      for (const int on = 1; const int fd : {client, server}) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        watch(EPOLL_CTL_ADD, fd, EPOLLIN);
      }
      return;
    }
    close(client);
  }

  void receive(int fd) {
    const End& end = ends_.at(fd);
    if (end.closing) return;
    const ssize_t size = recv(fd, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) {
      // The close waits in the queue too, so no request can outlive its file descriptor.
      for (const int each : {fd, end.other}) {
        ends_.at(each).closing = true;
        watch(EPOLL_CTL_DEL, each, 0);
      }
      queue_.push_back({Clock::now() + round_trip_, fd, {}});
    } else if (end.client) {
      queue_.push_back({Clock::now() + round_trip_, end.other, std::string(buffer_.data(), size)});
    } else {
      deliver(end.other, std::string_view(buffer_.data(), size));
    }
  }

  /// Never blocks: a server may not read more until the relay has read its replies.
  void deliver(int fd, std::string_view bytes) {
    std::string& unsent = ends_.at(fd).unsent;
    const bool was_full = !unsent.empty();
    unsent += bytes;
    const ssize_t sent = send(fd, unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) unsent.erase(0, sent);
    const bool full = !unsent.empty();
    if (full != was_full) watch(EPOLL_CTL_MOD, fd, full ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }

  void deliver_due() {
    for (; !queue_.empty() && queue_.front().due <= Clock::now(); queue_.pop_front()) {
      const Request& request = queue_.front();
      if (request.bytes.empty()) {
        for (const int fd : {ends_.at(request.to).other, request.to}) close(fd);
      } else {
        deliver(request.to, request.bytes);
      }
    }
    if (queue_.empty() || queue_.front().due == alarm_) return;
    alarm_ = queue_.front().due;
    const auto time = std::chrono::nanoseconds(alarm_.time_since_epoch()).count();
    const itimerspec alarm{{}, {time / 1'000'000'000, time % 1'000'000'000}};
    timerfd_settime(timer_, TFD_TIMER_ABSTIME, &alarm, nullptr);
  }

  const int listener_;
  const addrinfo& server_;
  const std::chrono::nanoseconds round_trip_;
  const int poller_ = checked(epoll_create1(0), "epoll_create1");
  const int timer_ = checked(timerfd_create(CLOCK_MONOTONIC, 0), "timerfd_create");
  std::map<int, End> ends_;
  std::deque<Request> queue_;  // In order of `due`, because every delay is the same.
  Clock::time_point alarm_;
  std::array<char, 65536> buffer_{};
};

}  // namespace

std::string start_relay(const std::string& server, std::chrono::nanoseconds round_trip,
                        std::list<Child>& relays) {
  const auto target = address_of(server);
  addrinfo hints{}, *found = nullptr;
  hints.ai_socktype = SOCK_STREAM;
  if (getaddrinfo(target.host.c_str(), std::to_string(*target.port).c_str(), &hints, &found) != 0) {
    throw std::runtime_error("a round trip can be added only to a server with a host and port");
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);

  sockaddr_in own{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof own;
  const int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  checked(bind(listener, reinterpret_cast<sockaddr*>(&own), size), "bind");
  checked(listen(listener, SOMAXCONN), "listen");
  checked(getsockname(listener, reinterpret_cast<sockaddr*>(&own), &size), "getsockname");
  relays.emplace_back([&] { RelayLoop(listener, *found, round_trip).run(); });
  close(listener);

  const std::size_t scheme = server.find("://"), at = server.find('@');
  const std::size_t host = at != server.npos ? at + 1 : scheme != server.npos ? scheme + 3 : 0;
  const std::string relay = "127.0.0.1:" + std::to_string(ntohs(own.sin_port));
  return std::string(server).replace(host, server.find_first_of("/?", host) - host, relay);
}

}  // namespace stockbench
