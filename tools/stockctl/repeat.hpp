#pragma once

#include <chrono>
#include <thread>

#include <stockcas/errors.hpp>

#include "stockctl/output.hpp"

namespace stockctl {

/// For --watch and --follow: runs `step` again and again, until the operator interrupts it. It
/// waits out a server that is down, and stops if the output is lost or the set-up is wrong.
template <class Step>
Exit repeat_every(std::chrono::milliseconds pause, Step step) {
  while (true) {
    Exit exit = Exit::unavailable;
    try {
      exit = step();
    } catch (const stockcas::UnavailableError& error) {
      warn(error.what());
    }
    if (!flush_output() || exit == Exit::bad_input || exit == Exit::refused) return exit;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace stockctl
