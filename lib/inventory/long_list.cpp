#include "inventory/long_list.hpp"

#include <stockcas/limits.hpp>

#include "core/require.hpp"
#include "counter/routing.hpp"

namespace stockcas::detail {
namespace {

std::string digest_of(std::span<const Line> lines) {
  std::string digest;
  for (const auto& [sku, quantity] : lines) {
    digest = std::to_string(stable_hash(digest + "\t" + sku + "\t" + std::to_string(quantity)));
  }
  return digest;
}

std::vector<Line> part_of(std::span<const Line> lines, std::size_t part) {
  const auto rest = lines.subspan(part * limits::cart_lines);
  return {rest.begin(), rest.begin() + std::min(rest.size(), limits::cart_lines)};
}

}  // namespace

CountResult run_in_parts(Command whole, const std::function<Answer(Command)>& run) {
  const std::vector<Line> lines = std::exchange(whole.lines, {});
  const std::size_t parts = (lines.size() + limits::cart_lines - 1) / limits::cart_lines;
  if (parts > 1) {
    whole.digest = digest_of(lines);  // so that another list under the same id fails at once
    // A SKU that is not seeded is found before anything is changed.
    for (std::size_t part = 0; part < parts; ++part) {
      Command check{.action = Action::peek, .lines = part_of(lines, part)};
      for (Line& line : check.lines) line.quantity = 0;
      const Answer answer = run(std::move(check));
      if (!answer.applied()) return {answer, {}};
    }
  }

  OrderResult result;
  std::vector<CountLine> counted;
  for (; whole.part < parts; ++whole.part) {
    Command command = whole;
    command.lines = part_of(lines, whole.part);
    Answer answer = run(std::move(command));
    if (!answer.applied()) {
      if (whole.part == 0 || whole.dry_run) return {answer, {}};
      // The earlier parts stand, so "not applied" would be false.
      const std::string cause = !answer.detail().empty() ? answer.detail()
                                : answer.sku().empty()
                                    ? std::string(to_string(answer.reason()))
                                    : "the trouble is " + in_quotes(answer.sku());
      const std::string stop = in_quotes(lines[whole.part * limits::cart_lines].sku);
      const Outcome partial(Effect::in_doubt, answer.reason(),
                            "the SKUs before " + stop +
                                " are done, and repeating the same list does the rest: " + cause);
      return {OrderResult(partial), std::move(counted)};
    }
    whole.as_of = answer.as_of;  // every part is counted at the first one's moment
    std::ranges::move(answer.counted, std::back_inserter(counted));
    if (whole.part == 0 || !answer.replay()) result = answer;  // a replay only if all parts were
  }
  return {std::move(result), std::move(counted)};
}

}  // namespace stockcas::detail
