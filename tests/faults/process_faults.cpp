// What befalls the processes other than buyers, whose faults are timed by their transactions.

#include <csignal>

#include "faults/fault_kinds.hpp"

namespace faults {
namespace {

Damage replace_process(Stage& stage, Seat& seat, Dice& dice) {
  stage.kill(seat);
  stage.fill(seat);
  return {.lasts = dice.milliseconds(0, 500)};
}

/// For longer, at times, than the others wait for its tickets or its checkout.
Damage freeze_process(Seat& seat, Dice& dice) {
  seat.process->signal(SIGSTOP);
  return {.lasts = dice.milliseconds(100, 800), .mend = [&seat] { seat.process->signal(SIGCONT); }};
}

/// Returns once some shopkeeper is likely to hold units that SQL still has.
Seat& busy_shopkeeper(Stage& stage, Dice& dice) {
  await_tick(visit_period);
  std::this_thread::sleep_for(dice.milliseconds(2, 10));
  return dice.one_of(stage.shopkeepers);
}

Seat& busy_taker(Stage& stage, Dice& dice) {
  stage.tap.await_draw();
  return dice.one_of(stage.takers);
}

}  // namespace

std::vector<FaultKind> process_faults() {
  return {
      {"consumer: killed",
       [](Stage& stage, Dice& dice) { return replace_process(stage, stage.consumer, dice); }},
      {"caretaker: killed",
       [](Stage& stage, Dice& dice) { return replace_process(stage, stage.caretaker, dice); }},
      {"shopkeeper: killed",
       [](Stage& stage, Dice& dice) {
         return replace_process(stage, busy_shopkeeper(stage, dice), dice);
       }},
      {"shopkeeper: frozen",
       [](Stage& stage, Dice& dice) { return freeze_process(busy_shopkeeper(stage, dice), dice); }},
      {"taker: killed",
       [](Stage& stage, Dice& dice) {
         return replace_process(stage, busy_taker(stage, dice), dice);
       }},
      {"taker: frozen",
       [](Stage& stage, Dice& dice) { return freeze_process(busy_taker(stage, dice), dice); }}};
}

}  // namespace faults
