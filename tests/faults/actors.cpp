#include "faults/actors.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <stdexcept>
#include <thread>

#include <stockcas/audit.hpp>
#include <stockcas/inventory.hpp>
#include <stockcas/seed.hpp>

#include "faults/customer.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

constexpr int customers_per_buyer = 32;

/// One write to a pipe: it is whole or absent, however the process dies.
void record(const std::string& line) {
  if (write(STDOUT_FILENO, line.data(), line.size()) < 0) std::abort();
}

/// Timeouts are short, so that brief faults outlast them.
stockcas::InventoryOptions options_for(const Role& role) {
  return {.cache = {.servers = role.caches, .timeout = 500ms, .io_timeout = 100ms},
          .sql = {.database = role.database, .timeout = 2s, .io_timeout = 1s}};
}

std::vector<stockcas::Line> lines_of(const Cart& cart) {
  std::vector<stockcas::Line> lines;
  for (const auto& [sku, units] : cart) lines.push_back({sku, units});
  return lines;
}

std::vector<stockcas::Line> opening_stock() {
  std::vector<stockcas::Line> lines;
  for (const auto& [sku, product] : catalogue()) lines.push_back({sku, product.seeded});
  return lines;
}

stockcas::OrderResult send(stockcas::Inventory& inventory, const Request& request) {
  const stockcas::CallOptions call{.timeout = request.timeout};
  const stockcas::Order order{request.order, lines_of(request.cart), request.buyer,
                              request.first_attempt};
  if (request.action == "sell") return inventory.sell(order, call);
  if (request.action == "hold") return inventory.hold(order, request.ttl, call);
  if (request.action == "confirm") return inventory.confirm(order.id, call);
  if (request.action == "extend") return inventory.extend(order.id, request.ttl, call);
  if (request.action == "cancel") return inventory.cancel(order.id, call);
  if (request.action == "restock") return inventory.restock(request.adjustment, order.lines, call);
  if (request.adjustment.empty()) return inventory.refund(order.id, call);
  return inventory.refund(order.id, request.adjustment, order.lines, call);
}

class Actor {
 public:
  explicit Actor(const Role& role) : role_(role) {}

  void act() {
    const std::jthread watcher([this](const std::stop_token& done) { watch(done); });
    role_.seat == Role::caretaker ? take_care() : buy();
  }

 private:
  /// Follows the cues, and notes when the whole process stood still, which no library could help.
  void watch(const std::stop_token& done) {
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const auto open = [&](const char* cue) { return std::ifstream(role_.directory + "/" + cue); };
    for (Moment before = now(); !done.stop_requested();) {
      rlimit limit = usual;
      if (rlim_t size = 0; open(cue::disk_full) >> size) limit.rlim_cur = size;
      setrlimit(RLIMIT_FSIZE, &limit);
      clearing_ = open(cue::clear).is_open();
      stopping_ = open(cue::stop).is_open();
      std::this_thread::sleep_for(20ms);
      const Moment after = now();
      if (after - before > 200ms) record(pause_line(role_.name, {before + 20ms, after}));
      before = after;
    }
  }

  /// Anything but an outage ends the process, and so fails the run.
  static bool attempt(const auto& work) {
    try {
      work();
      return true;
    } catch (const stockcas::UnavailableError&) {
      std::this_thread::sleep_for(50ms);
    } catch (const stockcas::InDoubtError&) {
      std::this_thread::sleep_for(50ms);
    }
    return false;
  }

  void take_care() {
    const stockcas::InventoryOptions options = options_for(role_);
    stockcas::Counter counter(options.cache);
    const auto chore = [](const std::string& name, const auto& work) {
      if (attempt(work)) record(chore_line(name));
      std::this_thread::sleep_for(50ms);
    };
    while (!stopping_) {
      chore("seed", [&] { seed(options.sql, counter, opening_stock()); });
      chore("seed", [&] { seed_cache(options.sql, counter); });
      chore("audit", [&] { audit(options.sql, counter, {.repair = true, .settle = 200ms}); });
    }
  }

  void buy() {
    std::optional<stockcas::Inventory> inventory;
    while (!attempt([&] { inventory.emplace(options_for(role_)); })) continue;
    std::vector<std::jthread> customers;
    customers.reserve(customers_per_buyer);
    for (int i = 0; i < customers_per_buyer; ++i) {
      customers.emplace_back([&, i] { shop(*inventory, i); });
    }
  }

  void shop(stockcas::Inventory& inventory, int number) {
    Customer customer(role_.seed, role_.name + "-" + std::to_string(number),
                      [&](const Request& request) { return call(inventory, request); });
    while (!clearing_ && !stopping_) customer.visit();
    if (--visiting_ == 0) std::ofstream(role_.clearing_sign()).close();

    // Each SKU is left to one buyer, so that every buyer has to have recovered.
    const int share = number * buyer_count + role_.seat;
    if (share >= std::ssize(catalogue())) return;
    while (!stopping_) customer.clear(std::next(catalogue().begin(), share)->first);
  }

  Answer call(stockcas::Inventory& inventory, const Request& request) {
    const std::uint64_t number = ++calls_;
    record(call_line(role_.name, number, request));
    const Moment start = now();
    const stockcas::OrderResult result = send(inventory, request);
    const Moment end = now();
    Answer answer{std::string(to_string(result.effect())), std::string(to_string(result.reason())),
                  result.replay()};
    record(answer_line(role_.name, number, answer, start, end));
    return answer;
  }

  const Role& role_;
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<int> visiting_{customers_per_buyer};
  std::atomic<bool> clearing_{false};
  std::atomic<bool> stopping_{false};
};

}  // namespace

std::vector<std::string> Role::command() const {
  std::vector<std::string> words{"/proc/self/exe",     "--actor", name,    std::to_string(seat),
                                 std::to_string(seed), directory, database};
  words.insert(words.end(), caches.begin(), caches.end());
  return words;
}

Role Role::parse(const std::vector<std::string>& words) {
  return {words.at(0), std::stoi(words.at(1)),          std::stoull(words.at(2)), words.at(3),
          words.at(4), {words.begin() + 5, words.end()}};
}

void open_shop(const Role& role) {
  const stockcas::InventoryOptions options{
      .cache = {.servers = role.caches, .timeout = 30s, .io_timeout = 10s},
      .sql = {.database = role.database, .timeout = 60s, .io_timeout = 30s}};
  stockcas::Counter counter(options.cache);
  seed(options.sql, counter, opening_stock());
  stockcas::Inventory inventory(options);
  for (const auto& [sku, product] : catalogue()) {
    if (product.per_buyer == 0) continue;
    if (!inventory.set_rules(sku, {.per_buyer = product.per_buyer}).applied()) {
      throw std::runtime_error("could not set the limit of " + sku);
    }
  }
}

void act(const Role& role) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past the limit fails, as on a full disk
  Actor(role).act();
}

}  // namespace faults
