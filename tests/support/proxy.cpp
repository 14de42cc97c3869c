#include "support/proxy.hpp"

#include <memory>

#include "support/servers.hpp"

namespace support {

Proxy::Proxy(std::string address)
    : address_(with_port(address, listener_.port())),
      target_(std::move(address)),
      acceptor_([this] { accept(); }) {}

Proxy::~Proxy() {
  listener_.cut();
  acceptor_.join();
  for (const Connection& connection : connections_) {
    connection.client.cut();
    connection.server.cut();
  }
}

void Proxy::retarget(std::string address) {
  const std::lock_guard lock(mutex_);
  target_ = std::move(address);
}

void Proxy::script(Script script) {
  std::unique_lock lock(mutex_);
  script_ = std::move(script);
  if (!script_) script_ended_.wait(lock, [this] { return running_scripts_ == 0; });
}

void Proxy::once(std::string word, std::function<Fate()> script) {
  this->script([word = std::move(word), script = std::move(script),
                used = std::make_shared<std::atomic<bool>>()](std::string_view request) {
    return request.find(word) != request.npos && !used->exchange(true) ? script() : Fate::pass;
  });
}

void Proxy::accept() {
  while (true) {
    Socket client = listener_.accept();
    if (!client.valid()) return;
    ++accepted_;
    connections_.remove_if([](const Connection& connection) { return connection.ended == 2; });
    std::unique_lock lock(mutex_);
    const auto [host, port] = host_and_port(target_);
    lock.unlock();
    Socket server = Socket::connect(host, port);
    if (!server.valid()) continue;
    Connection& connection = connections_.emplace_back(std::move(client), std::move(server));
    connection.requests = std::jthread([this, &connection] { forward_requests(connection); });
    connection.replies = std::jthread([&connection] { forward_replies(connection); });
  }
}

void Proxy::forward_requests(Connection& connection) {
  for (std::string request; !(request = connection.client.receive()).empty();) {
    if (connection.fate != Fate::pass) continue;
    if (connection.answered.exchange(false)) ++round_trips_;
    std::unique_lock lock(mutex_);
    const Script script = script_;
    ++running_scripts_;
    lock.unlock();
    const Fate fate = connection.fate = script ? script(request) : Fate::pass;
    lock.lock();
    --running_scripts_;
    script_ended_.notify_all();
    lock.unlock();
    if (fate == Fate::cut_request) connection.client.cut();
    if (fate != Fate::cut_request && fate != Fate::drop_request) connection.server.send(request);
  }
  connection.server.finish();
  ++connection.ended;
}

void Proxy::forward_replies(Connection& connection) {
  for (std::string reply; !(reply = connection.server.receive()).empty();) {
    connection.answered = true;
    const Fate fate = connection.fate;
    if (fate == Fate::pass) connection.client.send(reply);
    if (fate == Fate::tear_reply) connection.client.send(reply.substr(0, reply.size() / 2));
    if (fate == Fate::memcached_error) {
      connection.fate = Fate::pass;
      connection.client.send("SERVER_ERROR out of memory writing get response\r\n");
    }
    if (fate == Fate::cut_reply || fate == Fate::tear_reply) break;
  }
  connection.client.cut();
  ++connection.ended;
}

}  // namespace support
