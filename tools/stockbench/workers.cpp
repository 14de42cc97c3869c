#include "workers.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <latch>
#include <list>
#include <memory>
#include <random>
#include <stdexcept>
#include <thread>

#include "child.hpp"
#include "schemes.hpp"

namespace stockbench {
namespace {

using namespace std::chrono_literals;

volatile std::sig_atomic_t interrupted = 0;

/// Objects that stay shared across fork.
template <class T>
std::shared_ptr<T[]> make_shared_memory(std::size_t count) {
  const std::size_t size = count * sizeof(T);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  std::uninitialized_value_construct_n(static_cast<T*>(memory), count);
  return {static_cast<T*>(memory), [size](T* items) { munmap(items, size); }};
}

struct Signals {
  std::atomic<std::size_t> ready = 0, finished = 0;  // Counts of processes.
  std::atomic<Clock::time_point> start{};            // The clock is the same in every process.
  std::atomic_flag failed;
  std::array<char, 512> error{};
};

struct Workers {
  const Load& load;
  const Clock::duration length;
  /// The processes past the load's own are not timed: its neighbours, or else the near one, which
  /// keeps the server busy.
  const std::size_t processes;
  const std::shared_ptr<Signals[]> shared = make_shared_memory<Signals>(1);
  Signals& signals = shared[0];
  const std::shared_ptr<Tally[]> tallies = make_shared_memory<Tally>(processes * load.threads);
  /// Selling begins this long before the clock starts, so that pools have grown and queues have
  /// filled. With many SKUs it is long enough to have met most of them. Scarce stock is kept for
  /// the timed part.
  const Clock::duration lead_in = (load.stock != plenty && load.stock != 0) || load.buyers != 0
                                      ? 0ms
                                  : load.skus > 1000 ? 1000ms
                                                     : 100ms;

  /// Runs `action`, and ends the process if it throws.
  void or_exit(const std::function<void()>& action) const {
    try {
      action();
    } catch (const std::exception& error) {
      // Another thread's exit must not cut the first message short.
      while (signals.failed.test_and_set()) pause();
      std::snprintf(signals.error.data(), signals.error.size(), "%s", error.what());
      _exit(1);
    }
  }

  /// Picks a cart's SKUs from separate parts of the range, so that they differ and are in order.
  void pick(Call& call, std::minstd_rand& random) const {
    const std::size_t part = load.skus / load.cart;
    for (std::size_t i = 0; i < load.cart; ++i) {
      call.skus[i] = i * part + (part > 1 ? random() % part : 0);
    }
  }

  void sell(const Seller& seller, std::span<Call> window, std::size_t id) const {
    const std::size_t sellers = load.processes * load.threads;
    const bool timed = id < sellers, counted = load.buyers != 0 && timed;
    const Clock::time_point start = signals.start;
    const Clock::time_point stop =
        counted || !timed ? Clock::time_point::max() : start + (load.sell_out ? patience : length);
    std::uint64_t buyers = counted ? (load.buyers + id) / sellers : UINT64_MAX;
    std::minstd_rand random(std::random_device{}());
    Tally tally;
    Clock::time_point last_sale = start;

    std::this_thread::sleep_until(start - lead_in);
    for (Clock::time_point sent; buyers > 0 && (sent = Clock::now()) < stop;) {
      // An untimed process outlasts the others, so that a call that it starves stays starved.
      if (!timed && signals.finished >= load.processes) break;
      if (load.sell_out && tally.insufficient > 0) break;
      const auto calls = window.first(std::min<std::uint64_t>(window.size(), buyers));
      for (Call& call : calls) pick(call, random);
      seller(calls);
      buyers -= calls.size();
      for (const auto& [skus, answer, answered] : calls) {
        const bool sold = answer == Answer::sold, refused = answer == Answer::insufficient;
        tally.sold += sold;
        tally.insufficient += refused;
        tally.failed += !sold && !refused;
        tally.contended += answer == Answer::contended;
        tally.in_doubt += answer == Answer::in_doubt;
        if (!timed || answered < start) continue;
        if (sold) last_sale = answered;
        tally.waits.add(answered - sent);
        if (refused) tally.refusal_waits.add(answered - sent);
        tally.timed_sales += sold && answered <= stop;
        tally.timed_answers += (sold || (refused && !load.sell_out)) && answered <= stop;
      }
      if (!timed && load.neighbours != 0) std::this_thread::sleep_for(100ms + random() % 200 * 1ms);
    }
    if (timed) tally.elapsed = (load.sell_out ? last_sale : std::min(Clock::now(), stop)) - start;
    tallies[id] = tally;
  }

  void process(const Site& site, std::size_t index) const {
    Shop shop;
    or_exit([&] { shop = site.scheme.method.open(site); });
    std::latch warm(static_cast<std::ptrdiff_t>(load.threads)), go(1);
    const auto work = [&](std::size_t id) {
      const Seller seller = shop.seller(id);
      // Two sales of a spare SKU open the connections and prepare the statements.
      std::vector<Call> window(site.scheme.variant.pipelined ? load.in_flight : 1,
                               {std::vector(load.cart, load.skus)});
      for (int i = 0; i < 2; ++i) seller(std::span(window).first(1));
      warm.count_down();
      go.wait();
      sell(seller, window, id);
    };
    std::vector<std::jthread> threads;
    const std::size_t first = index * load.threads;
    for (std::size_t id = first; id < first + load.threads; ++id) {
      or_exit([&] { threads.emplace_back([&, id] { or_exit([&] { work(id); }); }); });
    }
    warm.wait();
    const Effort before = shop.effort();
    ++signals.ready;
    while (signals.start.load() == Clock::time_point()) std::this_thread::sleep_for(5ms);
    go.count_down();
    if (shop.disturb && index == 0) or_exit([&] { shop.disturb(signals.start.load() + length); });
    threads.clear();
    const Effort after = shop.effort();
    tallies[first].effort = {after.conflicts - before.conflicts,
                             after.sql_statements - before.sql_statements,
                             after.sql_transactions - before.sql_transactions};
    ++signals.finished;
  }
};

}  // namespace

void Tally::add(const Tally& other) {
  for (const auto field : {&Tally::sold, &Tally::insufficient, &Tally::failed, &Tally::contended,
                           &Tally::in_doubt, &Tally::timed_sales, &Tally::timed_answers}) {
    this->*field += other.*field;
  }
  effort.conflicts += other.effort.conflicts;
  effort.sql_statements += other.effort.sql_statements;
  effort.sql_transactions += other.effort.sql_transactions;
  elapsed = std::max(elapsed, other.elapsed);
  waits.add(other.waits);
  refusal_waits.add(other.refusal_waits);
}

Tally run_workers(const Site& site, Clock::duration length) {
  const Load& load = site.load;
  Site far = site;
  std::list<Child> relays;
  if (load.round_trip_ms > 0) {
    const std::chrono::nanoseconds delay(std::llround(load.round_trip_ms * 1e6));
    if (!site.cache.empty()) far.cache = start_relay(site.cache, delay, relays);
    if (!site.database.empty() && site.scheme.database != "sqlite") {
      far.database = start_relay(site.database, delay, relays);
    }
  }

  const bool with_near = site.scheme.variant.trouble == Trouble::near_process;
  const std::size_t far_processes = load.processes + load.neighbours;
  const Workers workers{load, length, far_processes + (with_near ? 1 : 0)};
  Signals& signals = workers.signals;
  std::list<Child> children;
  for (std::size_t i = 0; i < workers.processes; ++i) {
    children.emplace_back([&] { workers.process(i < far_processes ? far : site, i); });
  }
  while (!children.empty()) {
    std::this_thread::sleep_for(10ms);
    if (interrupted != 0) throw std::runtime_error("interrupted");
    if (signals.ready == workers.processes && signals.start.load() == Clock::time_point()) {
      // The 20 ms are for every thread to hear.
      signals.start = std::max(Clock::now() + 20ms + workers.lead_in, site.not_before);
    }
    children.remove_if([&](Child& child) {
      if (child.running()) return false;
      if (!child.failed()) return true;
      throw std::runtime_error(signals.failed.test() ? signals.error.data() : "a worker died");
    });
  }
  Tally total;
  for (std::size_t i = 0; i < workers.processes * load.threads; ++i) total.add(workers.tallies[i]);
  return total;
}

void catch_interruptions() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { interrupted = 1; });
}

}  // namespace stockbench
