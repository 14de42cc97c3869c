#include "workers.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <latch>
#include <random>
#include <stdexcept>
#include <system_error>
#include <thread>

namespace stockbench {
namespace {

using namespace std::chrono_literals;

volatile std::sig_atomic_t interrupted = 0;

/// Objects that stay shared across fork.
template <class T>
class Shared {
 public:
  explicit Shared(std::size_t count) : count_(count) {
    void* memory =
        mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    items_ = static_cast<T*>(memory);
    std::uninitialized_value_construct_n(items_, count);
  }
  ~Shared() { munmap(items_, count_ * sizeof(T)); }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

  T& operator[](std::size_t i) const { return items_[i]; }
  T* operator->() const { return items_; }

 private:
  std::size_t count_;
  T* items_;
};

struct Signals {
  std::atomic<std::size_t> ready = 0;      // processes
  std::atomic<Clock::time_point> start{};  // the clock is the same in every process
  std::atomic_flag failed;
  std::array<char, 512> error{};
};

/// Child processes. Those still running are killed with it.
class Children {
 public:
  ~Children() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
  }

  /// True in the child.
  bool fork() {
    const pid_t pid = ::fork();
    if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid > 0) {
      pids_.push_back(pid);
      return false;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGINT, SIG_IGN);  // the parent hears it too, and decides
    return true;
  }

  /// Whether any is still running. It only asks, so the workers keep the processors.
  bool running() {
    int status = 0;
    for (pid_t pid = 0; !failed_ && (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      failed_ = std::erase(pids_, pid) > 0 && status != 0;
    }
    return !failed_ && !pids_.empty();
  }
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  std::vector<pid_t> pids_;
  bool failed_ = false;
};

void record(Tally& tally, const Call& call, Clock::time_point sent, Clock::time_point stop) {
  const bool sold = call.answer == Answer::sold;
  const bool answered = sold || call.answer == Answer::insufficient;
  ++(sold ? tally.sold : answered ? tally.insufficient : tally.failed);
  if (call.answer == Answer::in_doubt) ++tally.in_doubt;
  if (sold && call.answered <= stop) ++tally.sold_in_time;
  if (answered && call.answered <= stop) ++tally.answered_in_time;
  tally.waits.add(call.answered - sent);
}

struct Workers {
  const Scheme& scheme;
  const Site& site;
  const Load& load;
  const Clock::duration length;
  const Shared<Signals> signals{1};
  const Shared<Tally> tallies{load.sellers()};

  [[noreturn]] void fail(const std::exception& error) const {
    // Another thread's exit must not cut the first message short.
    while (signals->failed.test_and_set()) pause();
    std::snprintf(signals->error.data(), signals->error.size(), "%s", error.what());
    _exit(1);
  }

  /// Opens connections and prepares statements.
  void warm_up(Seller& seller) const {
    std::array calls{Call{.sku = site.warm_up_sku()}};
    for (int i = 0; i < 2; ++i) seller.serve(calls);
    seller.conflicts = 0;
  }

  void sell(Seller& seller, std::size_t id) const {
    Tally tally;
    std::vector<Call> window(scheme.pipelined ? load.in_flight : 1);
    std::minstd_rand random(std::random_device{}());
    std::uniform_int_distribution<std::size_t> any_sku(0, load.skus - 1);
    const bool timed = load.buyers == 0;
    std::uint64_t buyers = timed ? UINT64_MAX : (load.buyers + id) / load.sellers();
    const Clock::time_point start = signals->start;
    const Clock::time_point stop = timed ? start + length : Clock::time_point::max();

    std::this_thread::sleep_until(start);
    for (Clock::time_point sent; buyers > 0 && (sent = Clock::now()) < stop;) {
      const auto calls = std::span(window).first(std::min<std::uint64_t>(window.size(), buyers));
      if (load.skus > 1) {
        for (Call& call : calls) call.sku = any_sku(random);
      }
      seller.serve(calls);
      for (const Call& call : calls) record(tally, call, sent, stop);
      buyers -= calls.size();
    }
    tally.elapsed = std::min(Clock::now(), stop) - start;
    tally.effort.conflicts = seller.conflicts;
    tallies[id] = tally;
  }

  [[noreturn]] void process(std::size_t index) const {
    // Outside the try block: unwinding would wait for threads that are waiting themselves.
    std::unique_ptr<Shop> shop;
    std::vector<std::jthread> threads;
    std::latch warm(static_cast<std::ptrdiff_t>(load.threads));
    std::latch go(1);
    const std::size_t first = index * load.threads;
    try {
      shop = scheme.shop(site);
      for (std::size_t id = first; id < first + load.threads; ++id) {
        threads.emplace_back([&, id] {
          try {
            const auto seller = shop->seller(id);
            warm_up(*seller);
            warm.count_down();
            go.wait();
            sell(*seller, id);
          } catch (const std::exception& error) {
            fail(error);
          }
        });
      }
      warm.wait();
      const Effort before = shop->effort();
      ++signals->ready;
      while (signals->start.load() == Clock::time_point()) std::this_thread::sleep_for(5ms);
      go.count_down();
      threads.clear();
      const Effort after = shop->effort();
      tallies[first].effort.conflicts += after.conflicts - before.conflicts;
      tallies[first].effort.sql_statements = after.sql_statements - before.sql_statements;
      shop.reset();
    } catch (const std::exception& error) {
      fail(error);
    }
    _exit(0);
  }
};

}  // namespace

void Tally::add(const Tally& other) {
  sold += other.sold;
  insufficient += other.insufficient;
  failed += other.failed;
  in_doubt += other.in_doubt;
  sold_in_time += other.sold_in_time;
  answered_in_time += other.answered_in_time;
  elapsed = std::max(elapsed, other.elapsed);
  effort.conflicts += other.effort.conflicts;
  effort.sql_statements += other.effort.sql_statements;
  waits.add(other.waits);
}

Tally run_workers(const Scheme& scheme, const Site& site, const Load& load,
                  Clock::duration length) {
  const Workers workers{scheme, site, load, length};
  const auto& signals = workers.signals;
  Children children;
  for (std::size_t i = 0; i < load.processes; ++i) {
    if (children.fork()) workers.process(i);
  }
  while (children.running()) {
    if (interrupted != 0) throw std::runtime_error("interrupted");
    if (signals->ready == load.processes && signals->start.load() == Clock::time_point()) {
      signals->start = Clock::now() + 30ms;  // time for every thread to hear of it
    }
    std::this_thread::sleep_for(10ms);
  }
  if (children.failed()) {
    throw std::runtime_error(signals->failed.test() ? signals->error.data() : "a worker died");
  }
  Tally total;
  for (std::size_t id = 0; id < load.sellers(); ++id) total.add(workers.tallies[id]);
  return total;
}

void catch_interruptions() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { interrupted = 1; });
}

}  // namespace stockbench
