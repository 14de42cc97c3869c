#include "faults/stage.hpp"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <stdexcept>

namespace faults {

Stage::Stage(const std::string& database_kind, std::uint64_t seed) {
  if (database_kind != "sqlite") {
    server = std::make_unique<support::Server>(database_kind);
    front.emplace(server->address());
  }
  database.emplace(database_kind, front ? front->address() : "");
  Role role{.seed = seed, .directory = directory_ / "", .database = database->location()};
  for (int i = 0; i < 3; ++i) {
    // Small, and with a plain LRU, so that a flood evicts even cells that are in use.
    const std::vector<std::string> options{"-m", "2", "-t", "1", "-o", "no_lru_maintainer"};
    role.caches.push_back(caches.emplace_back("memcached", options).address());
  }
  open_shop(role);
  recorder.record(database_line(database_kind));

  for (Seat& buyer : buyers) {
    buyer.role = role;
    if (server) {
      buyer.role.database =
          buyer.wire.emplace(support::with_port(role.database, server->port())).address();
    }
    fill(buyer);
    ++role.seat;
  }
  stranger.role = caretaker.role = consumer.role = role;
  caretaker.role.seat = Role::caretaker;
  fill(caretaker);
  consumer.role.seat = Role::consumer;
  fill(consumer);
}

void Stage::fill(Seat& seat) {
  seat.role.name = "p" + std::to_string(++processes_);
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

void Stage::add_standby() {
  standby =
      std::make_unique<support::Server>("standby", std::vector{std::to_string(server->port())});
  server->make_synchronous();
  // This commit returns once the standby has it, and with it all that came before.
  server->run("SELECT pg_logical_emit_message(true, 'fault run', '')");
}

void Stage::fail_over() {
  server = std::move(standby);
  server->promote();
  front->retarget(server->address());
  for (Seat& buyer : buyers) buyer.wire->retarget(server->address());
}

void Stage::fail(const Seat& seat, const std::string& what) const {
  throw std::runtime_error("process " + seat.role.name + " " + what + "\n" +
                           support::read_file(directory_ / seat.role.name));
}

std::vector<Seat*> Stage::filled_seats() {
  std::vector<Seat*> seats{&caretaker, &consumer, &stranger};
  for (Seat& buyer : buyers) seats.push_back(&buyer);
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
  const auto sold_out = [&] {
    require_alive();
    return database->number(
               "SELECT (SELECT COUNT(*) FROM stockcas_stock WHERE available > 0) + "
               "(SELECT COUNT(*) FROM stockcas_orders WHERE expires_at IS NOT NULL) + "
               "(SELECT COUNT(*) FROM stockcas_events)") == 0;
  };
  // Visits that were under way can still give stock back, so first wait for them to end.
  const auto is_clearing = [&](const Seat& buyer) {
    return std::filesystem::exists(buyer.role.clearing_sign());
  };
  support::eventually([&] { return std::ranges::all_of(buyers, is_clearing) && sold_out(); },
                      patience);

  give_cue(cue::stop);
  for (Seat* seat : filled_seats()) {
    if (!support::eventually([&] { return !seat->process->running(); }, patience))
      fail(*seat, "hangs");
    if (seat->process->wait() != 0) fail(*seat, "failed");
  }
}

Tables Stage::read_tables() {
  const auto moment = [](const stockcas::sql::Row& row, std::size_t column) {
    return Moment(std::chrono::milliseconds(row.number(column).value()));
  };
  Tables tables;
  for (const auto& row : database->run("SELECT sku, available FROM stockcas_stock").rows) {
    tables.stock[row.text(0)] = row.number(1).value();
  }
  for (const auto& row :
       database->run("SELECT id, state, buyer, created_at FROM stockcas_orders").rows) {
    tables.orders[row.text(0)] = {row.text(1), row.text(2), moment(row, 3)};
  }
  const std::string movements =
      "SELECT sku, kind, order_id, adjustment_id, delta, balance, created_at "
      "FROM stockcas_movements ORDER BY id";
  Cart balances;  // a confirm stores none, and leaves it as it was
  for (const auto& row : database->run(movements).rows) {
    std::int64_t& balance = balances[row.text(0)];
    if (row.text(1) != "confirm") balance = row.number(5).value();
    tables.movements.push_back({row.text(0), row.text(1), row.text(2), row.text(3),
                                row.number(4).value(), balance, moment(row, 6)});
  }
  return tables;
}

}  // namespace faults
