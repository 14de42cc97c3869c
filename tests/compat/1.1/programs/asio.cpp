// co_await on the counter from Boost.Asio: a thousand buyers on one thread, sharing a few writes.
//
//   asio CACHE SKU

#include <cstdlib>
#include <iostream>
#include <memory>
#include <utility>  // Boost 1.74's Asio needs it first

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include <stockcas/counter.hpp>

namespace asio = boost::asio;

/// Counter::async_take for any Asio completion token. Inventory::async_sell wraps the same way.
template <class Token>
auto async_take(stockcas::Counter& counter, std::string_view sku, stockcas::Quantity quantity,
                Token&& token) {
  const auto start = [&counter, sku, quantity](auto handler) {
    // The callback comes on one of the counter's threads, so hop back to the caller's executor,
    // and keep that running meanwhile. A std::function must be copyable; a handler is not.
    auto work = asio::make_work_guard(handler);
    const auto shared = std::make_shared<decltype(handler)>(std::move(handler));
    counter.async_take(sku, quantity, {}, [shared, work](stockcas::TakeResult result) {
      asio::post(work.get_executor(),
                 [resume = std::move(*shared), result = std::move(result)]() mutable {
                   resume(std::move(result));
                 });
    });
  };
  return asio::async_initiate<Token, void(stockcas::TakeResult)>(start, token);
}

asio::awaitable<void> buyer(stockcas::Counter& counter, std::string sku, int& admitted) {
  const stockcas::TakeResult result = co_await async_take(counter, sku, 1, asio::use_awaitable);
  if (result.applied()) ++admitted;  // a shop would now confirm the sale in SQL
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: asio CACHE SKU");
  asio::io_context context;
  stockcas::Counter counter({.servers = {argv[1]}});  // after the context, so destroyed before it
  int admitted = 0;
  for (int i = 0; i < 1000; ++i) {
    asio::co_spawn(context, buyer(counter, argv[2], admitted), [](const std::exception_ptr& error) {
      if (error) std::rethrow_exception(error);
    });
  }
  context.run();
  std::cout << admitted << " of 1000 admitted, in " << counter.stats().attempts << " attempts\n";
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
