#pragma once

#include <functional>

#include "inventory/command.hpp"

namespace stockcas::detail {

/// Applies a restock or count of any length, in parts of one transaction each, so that no lock is
/// held for long. `run` carries out one command, and blocks. The parts are the same in every run,
/// so a repeat skips those that are done.
CountResult run_in_parts(Command whole, const std::function<Answer(Command)>& run);

}  // namespace stockcas::detail
