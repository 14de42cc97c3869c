// admit CACHE: succeeds if a counter, and a gate with no SQL driver, admit exactly their stock.

#include <stockcas/counter.hpp>
#include <stockcas/gate.hpp>
#include <stockcas/prometheus.hpp>

int main(int /*argc*/, char** argv) {
  stockcas::Counter counter({.servers = {argv[1]}});
  if (!counter.load("LAMP", 3).applied()) return 1;
  int admitted = 0;
  for (int buyer = 0; buyer < 10; ++buyer) admitted += counter.take("LAMP", 1).applied() ? 1 : 0;
  if (admitted != 3 || !counter.erase("LAMP").applied()) return 1;

  const auto three_of_each = [](std::span<const std::string> skus) {
    return std::vector<std::optional<stockcas::Quantity>>(skus.size(), 3);
  };
  stockcas::Gate gate({.cache = {.servers = {argv[1]}}, .source = {.stock = three_of_each}});
  if (gate.admit({{"LAMP", 4}}).reason() != stockcas::Reason::insufficient) return 1;
  stockcas::Admission admission = gate.admit({{"LAMP", 3}});
  admission.sold();
  const bool counted = !stockcas::to_prometheus(gate.stats()).empty();
  return admission.applied() && counted && counter.erase("LAMP").applied() ? 0 : 1;
}
