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
#include <stockcas/schema.hpp>
#include <stockcas/seed.hpp>

#include "faults/customer.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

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

Answer answer_of(const stockcas::OrderResult& result) {
  return {std::string(to_string(result.effect())), std::string(to_string(result.reason())),
          result.replay()};
}

Answer send_count(stockcas::Inventory& inventory, const Request& request) {
  std::optional<stockcas::Time> as_of;
  if (request.as_of != Moment::max()) as_of = request.as_of;
  const stockcas::CountResult result = inventory.count(request.adjustment, lines_of(request.cart),
                                                       as_of, {.timeout = request.timeout});
  Answer answer = answer_of(result);
  for (const stockcas::CountLine& line : result.lines()) {
    if (line.change != 0) answer.changes[line.sku] = line.change;
  }
  return answer;
}

stockcas::OrderResult send(stockcas::Inventory& inventory, const Request& request) {
  const stockcas::CallOptions call{.timeout = request.timeout};
  const std::string& action = request.action;
  const std::string& id = request.adjustment;
  const stockcas::Order order{request.order, lines_of(request.cart), request.buyer,
                              request.first_attempt};
  if (action == "sell") return inventory.sell(order, call);
  if (action == "hold") return inventory.hold(order, request.ttl, call);
  if (action == "amend") return inventory.amend(order.id, id, order.lines, call);
  if (action == "confirm") return inventory.confirm(order.id, call);
  if (action == "confirm_late") return inventory.confirm_late(order.id, call);
  if (action == "extend") return inventory.extend(order.id, request.ttl, call);
  if (action == "cancel") return inventory.cancel(order.id, call);
  if (action == "restock") return inventory.restock(id, order.lines, call);
  if (action == "adjust") return inventory.adjust(id, order.lines, "fault run", call);
  const auto restock = request.write_off ? stockcas::Restock::no : stockcas::Restock::yes;
  if (id.empty()) return inventory.refund(order.id, call, restock);
  return inventory.refund(order.id, id, order.lines, call, restock);
}

class Actor {
 public:
  explicit Actor(const Role& role) : role_(role) {}

  void act() {
    record(heartbeat_line(role_.name, now()));
    const std::jthread watcher([this](const std::stop_token& done) { watch(done); });
    if (role_.seat == Role::caretaker) return take_care();
    std::optional<stockcas::Inventory> inventory;
    while (!attempt([&] { inventory.emplace(options_for(role_)); })) continue;
    if (role_.seat == Role::consumer) return consume(*inventory);
    buy(*inventory);
  }

 private:
  /// Follows the cues, and writes the heartbeats that show when the whole process stood still.
  void watch(const std::stop_token& done) {
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const auto open = [&](const char* cue) { return std::ifstream(role_.directory + "/" + cue); };
    while (!done.stop_requested()) {
      rlimit limit = usual;
      if (rlim_t size = 0; open(cue::disk_full) >> size) limit.rlim_cur = size;
      setrlimit(RLIMIT_FSIZE, &limit);
      clearing_ = open(cue::clear).is_open();
      stopping_ = open(cue::stop).is_open();
      std::this_thread::sleep_for(heartbeat);
      record(heartbeat_line(role_.name, now()));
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
      if (attempt(work)) record(tally_line(name));
      std::this_thread::sleep_for(50ms);
    };
    while (!stopping_) {
      chore("seed", [&] { (void)seed(options.sql, counter, opening_stock()); });
      chore("seed", [&] { (void)seed_cache(options.sql, counter); });
      chore("audit", [&] { (void)audit(options.sql, counter, {.repair = true, .settle = 200ms}); });
    }
  }

  /// Its record of an event stands for the shop's own table: it comes before the acknowledgement.
  void consume(stockcas::Inventory& inventory) {
    Dice dice(role_.seed, role_.name);
    while (!stopping_) {
      std::vector<stockcas::Event> events;
      attempt([&] { events = inventory.events(static_cast<std::size_t>(dice.between(1, 1000))); });
      // The consumer may be killed here, and sometimes drops events. Either way they must come
      // again.
      std::this_thread::sleep_for(dice.milliseconds(1, 20));
      if (dice.percent(10)) events.resize(events.size() / 2);
      for (const stockcas::Event& event : events) {
        record(event_line({event.id, event.order_id, std::string(to_string(event.change)),
                           std::string(to_string(event.state)), event.buyer,
                           std::chrono::floor<Moment::duration>(event.created_at)}));
      }
      if (events.empty() || dice.percent(5)) continue;
      if (inventory.acknowledge(events).applied()) record(tally_line("acknowledge"));
    }
  }

  void buy(stockcas::Inventory& inventory) {
    std::vector<std::jthread> customers;
    customers.reserve(customer_count_);
    for (int i = 0; i < customer_count_; ++i) {
      customers.emplace_back([&, i] { shop(inventory, i); });
    }
    // Most buyers end by being killed, so they report as they go.
    for (std::uint64_t reported = 0; !clearing_ && !stopping_;) {
      const std::uint64_t total = inventory.stats().optimistic_commits;
      if (total > reported) record(tally_line("optimistic commit", total - reported));
      reported = total;
      std::this_thread::sleep_for(100ms);
    }
  }

  void shop(stockcas::Inventory& inventory, int number) {
    Customer customer(role_.seed, role_.name + "-" + std::to_string(number),
                      [&](const Request& request) { return call(inventory, request); });
    while (!clearing_ && !stopping_) {
      if (simple_) {
        customer.visit_simply();
      } else {
        customer.visit();
      }
    }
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
    Answer answer = request.action == "count" ? send_count(inventory, request)
                                              : answer_of(send(inventory, request));
    record(answer_line(role_.name, number, answer, {start, now()}));
    return answer;
  }

  const Role& role_;
  const bool simple_ = role_.seat < simple_buyer_count;
  const int customer_count_ = simple_ ? 8 : 32;  // a small batch is more often all simple
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<int> visiting_{customer_count_};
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
  (void)seed(options.sql, counter, opening_stock());
  enable_events(options.sql);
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
