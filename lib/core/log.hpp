#pragma once

#include "core/threads.hpp"
