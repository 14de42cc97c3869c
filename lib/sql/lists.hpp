#pragma once

#include "sql/dialect.hpp"
