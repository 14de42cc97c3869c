#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "faults/fault_kinds.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;
using support::Fate;

/// Whether a stopped process has SQLite's write lock, which is byte 120 of the WAL's index.
bool writer_is_frozen(const std::string& database) {
  struct flock lock {};
  lock.l_type = F_WRLCK;
  lock.l_start = 120;
  lock.l_len = 1;
  const int fd = open((database + "-shm").c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  const bool held = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  close(fd);
  const std::string status = "/proc/" + std::to_string(lock.l_pid) + "/status";
  return held && support::read_file(status).find("State:\tT") != std::string::npos;
}

/// Stops a buyer that is inside a transaction. False, with the buyer running, if it never was.
bool freeze_in_transaction(const Stage& stage, Seat& buyer, Wire::Statement statement) {
  const support::Process& process = *buyer.process;
  if (buyer.wire) {
    return buyer.wire->spring({.statement = statement, .action = [&] { process.signal(SIGSTOP); }});
  }
  const auto caught = [&] {
    process.freeze();
    if (writer_is_frozen(stage.database->location())) return true;
    process.signal(SIGCONT);
    return false;
  };
  return support::eventually(caught, 3s);
}

Damage freeze_buyer(Stage& stage, Dice& dice) {
  Seat& buyer = dice.one_of(stage.buyers);
  if (!freeze_in_transaction(stage, buyer, Wire::Statement::lock)) return {.struck = false};
  // Some freezes outlast the server's patience with a silent transaction.
  return {.lasts = dice.percent(70) ? dice.milliseconds(100, 600) : dice.milliseconds(2100, 2400),
          .mend = [&stage, &buyer, start = now()] {
            stage.recorder.record(pause_line(buyer.role.name, {start, now()}));
            buyer.process->signal(SIGCONT);
          }};
}

Damage kill_buyer(Stage& stage, Dice& dice) {
  Seat& buyer = dice.one_of(stage.buyers);
  const auto statement = dice.percent(50) ? Wire::Statement::lock : Wire::Statement::commit;
  const bool struck = freeze_in_transaction(stage, buyer, statement);
  stage.kill(buyer);
  stage.fill(buyer);
  return {.struck = struck};
}

Damage kill_server(Stage& stage, Dice& dice) {
  stage.server->kill();
  return {.lasts = dice.milliseconds(0, 300), .mend = [&stage] { stage.server->start(); }};
}

Damage cut_every_buyer(Stage& stage, Fate fate) {
  bool struck = false;
  for (Seat& buyer : stage.buyers) struck |= buyer.wire->spring({.fate = fate});
  return {.struck = struck};
}

Damage cut_before(Stage& stage, Dice&) { return cut_every_buyer(stage, Fate::cut_request); }
Damage cut_after(Stage& stage, Dice&) { return cut_every_buyer(stage, Fate::cut_reply); }

/// The commit lands after its callers were told "in doubt", and have tried again.
Damage delay_commit(Stage& stage, Dice& dice) {
  const auto delay = dice.milliseconds(400, 950);
  return {.struck = dice.one_of(stage.buyers).wire->spring({.delay = delay}), .lasts = delay};
}

/// SQLite lives in its users, so this is its crash: the next to open it recovers the WAL.
Damage kill_everyone(Stage& stage, Dice& dice) {
  const bool struck = freeze_in_transaction(stage, dice.one_of(stage.buyers), {});
  std::vector<Seat*> seats{&stage.caretaker, &stage.stranger};
  for (Seat& buyer : stage.buyers) seats.push_back(&buyer);
  std::erase_if(seats, [](const Seat* seat) { return !seat->process; });
  for (const Seat* seat : seats) seat->process->signal(SIGKILL);
  for (Seat* seat : seats) stage.kill(*seat);
  for (Seat* seat : seats) stage.fill(*seat);
  return {.struck = struck};
}

/// The limit falls anywhere in the WAL, so that a commit is torn part way.
Damage fill_disk(Stage& stage, Dice& dice) {
  const std::uint64_t before = stage.recorder.outages();
  stage.give_cue(cue::disk_full, std::to_string(dice.between(100'000, 2'000'000)));
  return {.struck = support::eventually([&] { return stage.recorder.outages() > before; }, 3s),
          .lasts = dice.milliseconds(200, 800),
          .mend = [&stage] { stage.withdraw_cue(cue::disk_full); }};
}

}  // namespace

std::vector<FaultKind> sql_faults(bool sqlite) {
  std::vector<FaultKind> kinds{{"buyer: killed in a transaction", kill_buyer},
                               {"buyer: frozen in a transaction", freeze_buyer}};
  if (sqlite) {
    kinds.push_back({"database: every process killed", kill_everyone});
    kinds.push_back({"database: disk full", fill_disk});
  } else {
    kinds.push_back({"database: killed and restarted", kill_server});
    kinds.push_back({"database: cut before COMMIT", cut_before});
    kinds.push_back({"database: cut after COMMIT", cut_after});
    kinds.push_back({"database: COMMIT delayed", delay_commit});
  }
  return kinds;
}

}  // namespace faults
