#include "faults/stage.hpp"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <thread>
#include <utility>

#include "faults/tables.hpp"

namespace faults {

Stage::Stage(const std::string& database_kind, std::uint64_t seed)
    : tap(recorder, Dice(seed, "tap")) {
  if (database_kind != "sqlite") {
    cluster = Cluster::start(database_kind);
    front.emplace(cluster->primary().address());
  }
  database.emplace(database_kind, front ? front->address() : "");
  // Small, and with a plain LRU, so that a flood evicts even cells that are in use.
  const std::vector<std::string> small{"-m", "2", "-t", "1", "-o", "no_lru_maintainer"};
  for (int i = 0; i < 3; ++i) caches.emplace_back("memcached", small);
  caches.emplace_back("redis");

  Role direct{.seed = seed, .directory = directory_ / "", .database = database->location()};
  Role tapped = direct;
  for (const support::Server& cache : caches) {
    direct.caches.push_back(cache.address());
    tapped.caches.push_back(tap.add(cache.address()));
  }
  open_inventory(direct);
  create_tables(*database);
  recorder.record(database_line(database_kind));

  const auto cast = [&](std::span<Seat> seats, Role role, Part part) {
    role.part = part;
    for (Seat& seat : seats) {
      seat.role = role;
      if (cluster && part == Part::buyer) {
        const std::string primary = support::with_port(role.database, cluster->primary().port());
        seat.role.database = seat.wire.emplace(primary).address();
      }
      fill(seat);
      ++role.seat;
    }
  };
  cast(buyers, direct, Part::buyer);
  cast({&caretaker, 1}, direct, Part::caretaker);
  cast({&consumer, 1}, direct, Part::consumer);
  cast(shopkeepers, tapped, Part::shopkeeper);
  cast(takers, tapped, Part::taker);
  stranger.role = direct;
  stranger.role.seat = buyer_count;
}

void Stage::fill(Seat& seat) {
  const std::string last = std::exchange(seat.role.name, "p" + std::to_string(++processes_));
  support::write_file(seat.role.inheritance(), recorder.unanswered(last));
  seat.process.emplace(
      seat.role.command(),
      support::Process::Streams{.out = recorder.pipe(), .err = directory_ / seat.role.name});
}

void Stage::kill(Seat& seat) {
  seat.process->signal(SIGKILL);
  if (seat.process->wait() != 128 + SIGKILL) fail(seat, "ended by itself");
  seat.process.reset();
  recorder.record(killed_line(seat.role.name, now()));
}

void Stage::give_cue(const std::string& cue, const std::string& content) const {
  support::write_file(directory_ / cue, content);
}

void Stage::withdraw_cue(const std::string& cue) const {
  std::filesystem::remove(directory_ / cue);
}

void Stage::fail_over() {
  cluster->fail_over();
  const std::string primary = cluster->primary().address();
  front->retarget(primary);
  for (Seat& buyer : buyers) buyer.wire->retarget(primary);
}

void Stage::fail(const Seat& seat, const std::string& what) const {
  throw std::runtime_error("process " + seat.role.name + " " + what + "\n" +
                           support::read_file(directory_ / seat.role.name));
}

std::vector<Seat*> Stage::filled_seats() {
  std::vector<Seat*> seats{&caretaker, &consumer, &stranger};
  for (Seat& buyer : buyers) seats.push_back(&buyer);
  for (Seat& shopkeeper : shopkeepers) seats.push_back(&shopkeeper);
  for (Seat& taker : takers) seats.push_back(&taker);
  std::erase_if(seats, [](const Seat* seat) { return !seat->process; });
  return seats;
}

void Stage::require_alive() {
  for (Seat* seat : filled_seats()) {
    if (!seat->process->running()) fail(*seat, "ended by itself");
  }
}

void Stage::sell_out() {
  recorder.record(faults_ended_line());
  give_cue(cue::clear);
  // Visits that were under way can still give stock back, so first wait for them to end.
  const auto is_clearing = [&](const Seat* seat) {
    return seat == &consumer || std::filesystem::exists(seat->role.clearing_sign());
  };
  const auto has_ended = [&] {
    require_alive();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // the query is costly
    return std::ranges::all_of(filled_seats(), is_clearing) && is_cleared(*database);
  };
  support::eventually(has_ended, patience);

  give_cue(cue::stop);
  for (Seat* seat : filled_seats()) {
    if (!support::eventually([&] { return !seat->process->running(); }, patience))
      fail(*seat, "hangs");
    if (seat->process->wait() != 0) fail(*seat, "failed");
  }
}

}  // namespace faults
