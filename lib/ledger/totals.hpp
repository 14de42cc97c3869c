#pragma once

#include "ledger/survey.hpp"
