#include "counter/src/cache.hpp"

#include <future>

#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/require.hpp"
#include "core/src/tally.hpp"
#include "counter/src/bulk_worker.hpp"
#include "counter/src/cas_worker.hpp"

namespace stockcas::detail {

struct Cache::Node {
  Node(Address address, const CounterOptions& options)
      : server(std::move(address), options),
        cells({.workers = options.connections,
               .max_pending = options.max_pending,
               .backoff = options.backoff,
               .log = options.log},
              [this] { return std::make_unique<CasWorker>(server); }),
        bulk({.max_pending = options.max_pending, .max_batch = 1},
             [this] { return std::make_unique<BulkWorker>(server); }) {}

  std::future<BulkResult> start(BulkRequest request, Deadline deadline) {
    const auto promise = std::make_shared<std::promise<BulkResult>>();
    std::future<BulkResult> future = promise->get_future();
    if (const auto failure = server.fail_fast()) {
      promise->set_value(BulkResult(*failure));
    } else {
      bulk.submit("", std::move(request), deadline,
                  [promise](BulkResult result) { promise->set_value(std::move(result)); });
    }
    return future;
  }

  Server server;
  CasBatcher cells;
  BulkBatcher bulk;
};

Cache::Cache(CounterOptions options) : options_(std::move(options)) {
  require_option(!options_.servers.empty(), "no cache server was given");
  require_option(options_.key_prefix.size() <= limits::key_prefix_bytes &&
                     is_graphic_ascii(options_.key_prefix),
                 "the key prefix must be at most " + std::to_string(limits::key_prefix_bytes) +
                     " ASCII characters, with no spaces or control characters");
  require_timeout("timeout", options_.timeout);
  require_timeout("io_timeout", options_.io_timeout);
  require_option(options_.connections > 0 && options_.max_pending > 0,
                 "connections and max_pending must be positive");
  require_backoff(options_.backoff);
  for (const std::string& text : options_.servers) {
    Address address = parse_address(text);
    const std::uint64_t hash = stable_hash(address.name);
    require_option(std::ranges::count(name_hashes_, hash) == 0,
                   "cache server " + address.name + " is listed twice");
    name_hashes_.push_back(hash);
    nodes_.push_back(std::make_unique<Node>(std::move(address), options_));
  }
}

// All nodes stop before any is destroyed: one's last callbacks may still call another.
Cache::~Cache() { stop(); }

void Cache::stop() {
  for (const auto& node : nodes_) node->cells.close();
  for (const auto& node : nodes_) node->cells.stop();
}

void Cache::submit(std::string_view sku, const CellRequest& request, Deadline deadline,
                   std::function<void(TakeResult)> done) {
  Node& node = *nodes_[route(name_hashes_, sku)];
  if (const auto failure = node.server.fail_fast()) {
    return node.cells.refuse(*failure, std::move(done));
  }
  node.cells.submit(sku, request, deadline, std::move(done));
}

std::vector<StockResult> Cache::run(BulkOp op, std::span<const std::string_view> skus,
                                    std::span<const Quantity> quantities, Deadline deadline) {
  require_may_block();
  std::vector<BulkRequest> requests(nodes_.size(), {.op = op});
  std::vector<std::vector<std::size_t>> positions(nodes_.size());
  for (std::size_t i = 0; i < skus.size(); ++i) {
    const std::size_t node = route(name_hashes_, skus[i]);
    positions[node].push_back(i);
    requests[node].keys.push_back(key_for(options_.key_prefix, skus[i]));
    if (op == BulkOp::load) requests[node].quantities.push_back(quantities[i]);
  }

  std::vector<std::pair<std::size_t, std::future<BulkResult>>> started;
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    if (positions[node].empty()) continue;
    started.emplace_back(node, nodes_[node]->start(std::move(requests[node]), deadline));
  }

  std::vector<StockResult> results(skus.size());
  for (auto& [node, future] : started) {
    BulkResult result = future.get();
    for (std::size_t i = 0; i < positions[node].size(); ++i) {
      results[positions[node][i]] =
          result.each.empty() ? StockResult(result) : std::move(result.each[i]);
    }
  }
  return results;
}

Outcome Cache::ping(Deadline deadline) {
  require_may_block();
  std::vector<std::future<BulkResult>> started;
  for (const auto& node : nodes_) {
    // No SKU has this key: '.' is not in base64url.
    started.push_back(node->start({BulkOp::ping, {options_.key_prefix + "~.ping"}}, deadline));
  }
  for (std::size_t i = 0; i < started.size(); ++i) {
    const BulkResult result = started[i].get();
    if (result.applied()) continue;
    return refused(result.reason(), result.detail().empty()
                                        ? nodes_[i]->server.describe("no answer in time")
                                        : result.detail());
  }
  return applied();
}

Stats Cache::stats() const {
  Stats total;
  for (const auto& node : nodes_) add(total, node->cells.stats());
  return total;
}

}  // namespace stockcas::detail
