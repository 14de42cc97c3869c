// The README and the guide are right: their programs run, and their commands print what they show.

#include <filesystem>
#include <sstream>
#include <string>

#include <doctest/doctest.h>

#include "support/database.hpp"
#include "support/process.hpp"
#include "support/servers.hpp"

using namespace support;

namespace {

/// The `console` blocks of a page, as one session in a shell.
struct Session {
  std::string script;  // prints each command, and then runs it
  std::string transcript;
};

Session session_in(const std::string& page) {
  Session session;
  std::istringstream lines(read_file(page));
  bool inside = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      inside = line == "```console";
    } else if (inside) {
      session.transcript += line + '\n';
      if (!line.starts_with("$ ")) continue;
      session.script += "cat <<'END'\n" + line + "\nEND\n" + line.substr(2) + '\n';
    }
  }
  return session;
}

/// Times differ from run to run.
std::string without_times(const std::string& text) {
  return run({"sed", "-E", "s/[0-9-]{10}T[0-9:.]{12}Z/TIME/g"}, text).out;
}

}  // namespace

TEST_SUITE_BEGIN("manual");

TEST_CASE("the README's unit test passes") { CHECK(run({PROGRAMS "/checkout_test"}).code == 0); }

TEST_CASE("the guide's two sales go as it says") {
  const Server memcached("memcached");  // its own, because the programs use the default key prefix
  const Database db("postgres");
  const TempDir folder;
  std::filesystem::create_directory_symlink(PROGRAMS, folder / "build");
  const Session session = session_in(GUIDE);
  REQUIRE(!session.script.empty());

  const std::string tools = std::filesystem::path(STOCKCTL).parent_path();
  const Output output =
      run({"env", "--ignore-environment", "--chdir=" + folder / "",
           "PATH=" + tools + ":/usr/bin:/bin", "STOCKCTL_CACHE=" + memcached.address(),
           "STOCKCTL_DB=" + db.location(), "bash", "-e", "-c", session.script});
  INFO(output.err);
  CHECK(output.code == 0);
  CHECK(without_times(output.out) == without_times(session.transcript));
}

TEST_SUITE_END();
