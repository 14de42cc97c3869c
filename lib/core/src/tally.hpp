#pragma once

// Only lib/inventory includes this. It goes with batcher.hpp.

#include "core/src/admission.hpp"
