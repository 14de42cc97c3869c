#include "counter/cache.hpp"

#include "counter/bulk.hpp"
#include "counter/cas_loop.hpp"

namespace stockcas::detail {
constexpr std::size_t max_skus_per_trip = 256;

struct Cache::Node {
  Node(Address address, const CounterOptions& options)
      : server(std::move(address), options),
        cells({.workers = options.connections,
               .max_pending = options.max_pending,
               .backoff = options.backoff,
               .log = options.log,
               .max_keys = server.is_redis() ? 1 : max_skus_per_trip},
              [this] { return std::bind_front(CasLoop::serve, Link(server)); }),
        bulk({.max_pending = options.max_pending, .max_batch = 1, .log = options.log},
             [this] { return BulkWorker(server); }) {}

  void start(BulkRequest request, Deadline deadline, std::function<void(BulkResult)> done) {
    if (request.keys.empty()) return done(BulkResult(applied()));
    if (const auto failure = server.fail_fast()) return done(BulkResult(*failure));
    bulk.submit(0, std::move(request), deadline, std::move(done));
  }

  Server server;
  CellDispatcher cells;
  BulkDispatcher bulk;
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

void Cache::close() {
  for (const auto& node : nodes_) {
    node->server.closing = true;
    node->cells.close();
    node->bulk.close();
  }
}

void Cache::stop() {
  close();
  for (const auto& node : nodes_) {
    node->cells.stop();
    node->bulk.stop();
  }
}

void Cache::submit(std::string_view sku, const CellRequest& request, CallTimes times,
                   std::function<void(TakeResult)>&& done, Recipient recipient) {
  Node& node = *nodes_[route(name_hashes_, sku)];
  const auto failure = recipient == Recipient::chore ? std::nullopt : node.server.fail_fast();
  if (failure) return answer_now(TakeResult(*failure), std::move(done), recipient);
  node.cells.submit(sku, request, times, std::move(done), recipient);
}

void Cache::answer_now(TakeResult&& result, std::function<void(TakeResult)>&& done,
                       Recipient recipient) {
  nodes_.front()->cells.count(result);
  deliver_inline(done, std::move(result), options_.log, recipient);
}

std::vector<StockResult> Cache::run(BulkOp op, std::span<const std::string> skus, Deadline deadline,
                                    std::span<const Quantity> quantities) {
  const Deadline began = Clock::now();
  std::vector<BulkRequest> requests(nodes_.size(), {.op = op});
  std::vector<std::pair<std::size_t, std::size_t>> places;  // each SKU's node, and its index there
  for (std::size_t i = 0; i < skus.size(); ++i) {
    const std::size_t node = route(name_hashes_, skus[i]);
    places.emplace_back(node, requests[node].keys.size());
    requests[node].keys.push_back(key_for(options_.key_prefix, skus[i]));
    if (op == BulkOp::load) requests[node].quantities.push_back(quantities[i]);
  }
  const auto answers = wait_for_all<BulkResult>(nodes_.size(), [&](std::size_t node, auto done) {
    nodes_[node]->start(std::move(requests[node]), deadline, done);
  });

  std::vector<StockResult> results;
  const Clock::duration latency = Clock::now() - began;
  for (const auto& [node, i] : places) {
    const BulkResult& answer = answers[node];
    results.push_back(answer.each.empty() ? StockResult(answer) : answer.each[i]);
    nodes_[node]->cells.count(results.back(), latency);
  }
  return results;
}

Outcome Cache::ping(Deadline deadline) {
  const auto answers = wait_for_all<BulkResult>(nodes_.size(), [&](std::size_t node, auto done) {
    // No SKU has this key: '.' is not in base64url.
    nodes_[node]->start({BulkOp::ping, {options_.key_prefix + "~.ping"}}, deadline, done);
  });
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const BulkResult& result = answers[i];
    if (result.applied()) continue;
    return refused(result.reason(), result.detail().empty()
                                        ? nodes_[i]->server.describe("no answer in time")
                                        : result.detail());
  }
  return applied();
}

bool Cache::can_append(std::string_view sku) const {
  return !nodes_[route(name_hashes_, sku)]->server.is_redis();
}

void Cache::append_deductions(std::vector<Line> lines,
                              const std::function<void(std::span<const Line>)>& unsure) {
  std::map<std::size_t, std::vector<Line>> by_node;
  for (Line& line : lines) by_node[route(name_hashes_, line.sku)].push_back(std::move(line));
  for (auto& [node, its_lines] : by_node) {
    BulkRequest request{BulkOp::deduct};
    for (const auto& [sku, units] : its_lines) {
      request.keys.push_back(key_for(options_.key_prefix, sku));
      request.quantities.push_back(units);
    }
    auto done = [&cells = nodes_[node]->cells, unsure,
                 sent = std::move(its_lines)](const BulkResult& result) {
      for (std::size_t i = 0; i < sent.size(); ++i) cells.count(result);
      if (!result.applied()) unsure(sent);
    };
    nodes_[node]->start(std::move(request), times().deadline, std::move(done));
  }
}

Stats Cache::stats() const {
  Stats total;
  for (const auto& node : nodes_) add(total, node->cells.stats());
  return total;
}

}  // namespace stockcas::detail
