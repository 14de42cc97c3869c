// The files that stockctl reads and writes: stock files, --config and CSV.

#include <algorithm>
#include <string>

#include "stockctl_fixture.hpp"

namespace {

using support::contains;
using support::Operator;

TEST_SUITE_BEGIN("stockctl");

TEST_CASE_FIXTURE(Operator, "thousands of skipped rows take a few lines, and hide no other note") {
  std::string text = "sku,qty\n\"A,B\",1\n";
  for (int i = 0; i < 3000; ++i) text += ",1\nGIFT-" + std::to_string(i) + ",\n";
  const support::Output output =
      stockctl({"seed", "-", "--dry-run", "--skip-invalid"}, text + "C,-1\n");
  CHECK(output.code == 0);
  CHECK(std::ranges::count(output.err, '\n') == 12);
  CHECK(contains(output.err, "no SKU (3000 rows are like this)"));
  CHECK(contains(output.err, "line 6003: skipped: quantity '-1'"));
  CHECK(contains(output.err, "line 2: warning: "));
}

TEST_CASE_FIXTURE(Operator, "CSV has no formula for a reader that splits it at semicolons") {
  seed({{"A;@B", 5}});
  ok({"sell", "--order", "1;+2", "--buyer", "x;=6*7;y", "A;@B=1"});
  ok({"sell", "--order", "2", "--buyer", "\"=1;\" -2;;＝3;a-b;", "A;@B=1"});
  const std::string csv = ok({"orders", "--csv"});
  CHECK(contains(csv, R"("1;'+2",sold,"x;'=6*7;y",)"));
  CHECK(contains(csv, R"(,"A;'@B",)"));
  CHECK(contains(csv, R"(,"'""=1;'"" -2;;'＝3;a-b;",)"));
}

TEST_CASE_FIXTURE(Operator, "a config file must be a short text") {
  const Words command{"init", "--print-sql", "--config", dir / "conf"};
  support::write_file(dir / "conf", "\uFEFFtable-prefix = shop_\r\n");
  CHECK(contains(ok(command), "shop_orders"));
  support::write_file(dir / "conf", std::string(70'000, '#'));
  check_error(command, 2, "larger than 64 KiB");
  support::write_file(dir / "conf", std::string("db = a\0b\n", 9));
  check_error(command, 2, "not UTF-8 text");
  shell_setup = "ulimit -t 5";
  check_error({"init", "--print-sql", "--config", "/dev/zero"}, 2, "larger than 64 KiB");
}

TEST_SUITE_END();

}  // namespace
