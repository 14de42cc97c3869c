#pragma once

#include "ledger/records.hpp"
