#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <span>

#include "faults/fault_kinds.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;
using support::Fate;
using Step = Wire::Step;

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

/// The buyers that often send such a request.
std::span<Seat> senders_of(Step step, Stage& stage) {
  const std::span<Seat> all = stage.buyers;
  return step == Step::whole ? all.first(simple_buyer_count) : all.subspan(simple_buyer_count);
}

/// Stops a buyer that is inside a transaction. False, with the buyer running, if it never was.
bool freeze_in_transaction(const Stage& stage, Seat& buyer, Step step) {
  const support::Process& process = *buyer.process;
  if (buyer.wire) {
    return buyer.wire->spring({.step = step, .action = [&] { process.signal(SIGSTOP); }});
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
  if (!freeze_in_transaction(stage, buyer, Step::lock)) return {.struck = false};
  // Some freezes outlast the server's patience with a silent transaction.
  return {.lasts = dice.percent(70) ? dice.milliseconds(100, 600) : dice.milliseconds(2100, 2400),
          .mend = [&buyer] { buyer.process->signal(SIGCONT); }};
}

Damage kill_buyer(Stage& stage, Dice& dice) {
  const std::array steps{Step::lock, Step::commit, Step::whole};
  const Step step = dice.one_of(steps);
  Seat& buyer = dice.one_of(senders_of(step, stage));
  const bool struck = freeze_in_transaction(stage, buyer, step);
  stage.kill(buyer);
  stage.fill(buyer);
  return {.struck = struck};
}

Damage kill_server(Stage& stage, Dice& dice) {
  support::Server& server = stage.cluster->primary();
  server.kill();
  return {.lasts = dice.milliseconds(0, 300), .mend = [&server] { server.start(); }};
}

Damage fail_over(Stage& stage, Dice& dice) {
  stage.cluster->add_standby();
  return {.lasts = dice.milliseconds(300, 900), .mend = [&stage] { stage.fail_over(); }};
}

/// With the standby cut off, commits are written but wait for it, and their callers are left in
/// doubt. A restart makes those commits visible, so that a retry finds its order. The promotion
/// then loses them: no retry may have been told "applied", and no consumer may have received their
/// events.
Damage fail_over_after_restart(Stage& stage, Dice& dice) {
  Cluster& cluster = *stage.cluster;
  cluster.add_standby();
  cluster.cut_off_standby();
  const std::uint64_t doubts = stage.recorder.doubts();
  const bool struck = support::eventually(
      [&] { return stage.recorder.doubts() > doubts && cluster.has_waiting_commit(); });
  const Moment restarted = now();
  cluster.primary().restart();
  return {.struck = struck, .lasts = dice.milliseconds(1500, 2500), .mend = [&stage, restarted] {
            stage.cluster->primary().kill();
            stage.recorder.record(lost_commits_line({restarted, now()}));
            stage.fail_over();
          }};
}

template <Step step, Fate fate>
Damage cut(Stage& stage, Dice&) {
  bool struck = false;
  for (Seat& buyer : senders_of(step, stage)) {
    struck |= buyer.wire->spring({.step = step, .fate = fate});
  }
  return {.struck = struck};
}

/// The request arrives after its callers were told "in doubt", and have tried again. A delayed
/// COMMIT holds its row locks meanwhile, but a delayed whole transaction holds nothing.
template <Step step>
Damage delay(Stage& stage, Dice& dice) {
  const auto time = dice.milliseconds(400, step == Step::whole ? 1800 : 950);
  return {
      .struck = dice.one_of(senders_of(step, stage)).wire->spring({.step = step, .delay = time}),
      .lasts = time};
}

/// The request arrives after another process has taken its orders over, and may have been refused.
Damage kill_sender(Stage& stage, Dice& dice) {
  Seat& buyer = dice.one_of(senders_of(Step::whole, stage));
  const auto time = dice.milliseconds(200, 1200);
  const bool struck = buyer.wire->spring({.step = Step::whole, .delay = time});
  stage.kill(buyer);
  stage.fill(buyer);
  return {.struck = struck, .lasts = time};
}

/// SQLite lives in its users, so this is its crash: the next to open it recovers the WAL.
Damage kill_everyone(Stage& stage, Dice& dice) {
  const bool struck = freeze_in_transaction(stage, dice.one_of(stage.buyers), {});
  const std::vector<Seat*> seats = stage.filled_seats();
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

std::vector<FaultKind> sql_faults(const std::string& database) {
  std::vector<FaultKind> kinds{{"buyer: killed in a transaction", kill_buyer},
                               {"buyer: frozen in a transaction", freeze_buyer}};
  if (database == "sqlite") {
    kinds.push_back({"database: every process killed", kill_everyone});
    kinds.push_back({"database: disk full", fill_disk});
    return kinds;
  }
  kinds.insert(kinds.end(),
               {{"database: killed and restarted", kill_server},
                {"locked transaction: cut before COMMIT", cut<Step::commit, Fate::cut_request>},
                {"locked transaction: cut after COMMIT", cut<Step::commit, Fate::cut_reply>},
                {"locked transaction: COMMIT delayed", delay<Step::commit>},
                {"one-trip transaction: request cut", cut<Step::whole, Fate::cut_request>},
                {"one-trip transaction: reply cut", cut<Step::whole, Fate::cut_reply>},
                {"one-trip transaction: delayed", delay<Step::whole>},
                {"one-trip transaction: outlives its process", kill_sender},
                {"database: standby promoted", fail_over},
                {"database: standby promoted, having missed commits", fail_over_after_restart}});
  return kinds;
}

}  // namespace faults
