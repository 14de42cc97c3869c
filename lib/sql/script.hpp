#pragma once

#include "sql/connection.hpp"
