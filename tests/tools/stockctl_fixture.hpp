#pragma once

#include <algorithm>

#include "support/shop.hpp"

namespace support {

/// A fixture: a shop, and the stockctl program pointed at it.
struct Operator : Shop {
  using Words = std::vector<std::string>;

  [[nodiscard]] Words command_line(const Words& words) const {
    Words command{"env", "-i", "STOCKCTL_CACHE=" + cache.servers[0], "STOCKCTL_DB=" + db.location(),
                  "STOCKCTL_KEY_PREFIX=" + cache.key_prefix};
    command.insert(command.end(), environment.begin(), environment.end());
    command.insert(command.end(), {"/bin/sh", "-c", shell_setup + R"(; exec "$0" "$@")", STOCKCTL});
    command.insert(command.end(), words.begin(), words.end());
    return command;
  }

  Output stockctl(const Words& words, const std::string& input = {}) {
    return run(command_line(words), input);
  }

  /// Runs a command that must succeed, and gives its output.
  std::string ok(const Words& words, const std::string& input = {}) {
    const Output output = stockctl(words, input);
    INFO(words.front(), ": ", output.err);
    CHECK(output.code == 0);
    return output.out;
  }

  /// Checks the exit code, and that stderr is one harmless line that contains `cause`.
  void check_error(const Words& words, int code, const std::string& cause) {
    const Output output = stockctl(words);
    CAPTURE(output.err);
    CHECK(output.code == code);
    CHECK(contains(output.err, cause));
    CHECK(std::ranges::count(output.err, '\n') == 1);
    CHECK(!contains(output.out + output.err, "secret"));
    CHECK(!contains(output.err, "\x1b"));
  }

  Words environment{};
  std::string shell_setup = ":";  // run in stockctl's own process, just before it starts
  TempDir dir{};
};

}  // namespace support
