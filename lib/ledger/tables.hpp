#pragma once

#include "ledger/layout.hpp"
