// admit CACHE: succeeds if the counter admits exactly its stock.

#include <stockcas/counter.hpp>

int main(int /*argc*/, char** argv) {
  stockcas::Counter counter({.servers = {argv[1]}});
  if (!counter.load("LAMP", 3).applied()) return 1;
  int admitted = 0;
  for (int buyer = 0; buyer < 10; ++buyer) admitted += counter.take("LAMP", 1).applied() ? 1 : 0;
  return admitted == 3 && counter.erase("LAMP").applied() ? 0 : 1;
}
