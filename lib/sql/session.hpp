#pragma once

#include "core/backoff.hpp"
#include "core/outcomes.hpp"
#include "sql/connection.hpp"
