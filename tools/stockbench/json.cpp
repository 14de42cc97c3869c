#include <iostream>

#include <nlohmann/json.hpp>

#include "report.hpp"

namespace stockbench {

using Json = nlohmann::ordered_json;

void print_json(std::span<const Row> rows) {
  for (const Row& row : rows) {
    const Load& load = *row.load;
    const Json line{
        {"type", "result"},
        {"load", load.name},
        {"scheme", row.scheme->name},
        {"title", row.scheme->title},
        {"ours", row.scheme->ours},
        {"processes", load.processes},
        {"threads", load.threads},
        {"in_flight", row.scheme->pipelined ? load.in_flight : 1},
        {"skus", load.skus},
        {"stock", load.stock},
        {"buyers", load.buyers == 0 ? Json() : Json(load.buyers)},
        {"rounds", row.rounds},
        {"sales_per_second", row.sales_per_second},
        {"answers_per_second", row.answers_per_second},
        {"p50_us", row.p50_us},
        {"p99_us", row.p99_us},
        {"worst_us", row.worst_us},
        {"conflicts_per_sale", row.conflicts_per_sale},
        {"sold", row.sold},
        {"insufficient", row.insufficient},
        {"failed", row.failed},
        {"oversold", row.oversold},
        {"lost", row.lost},
        {"sql_statements", row.sql_statements == 0 ? Json() : Json(row.sql_statements)}};
    std::cout << line << '\n';
  }
}

void print_json(std::span<const Verdict> verdicts) {
  for (const auto& [target, value, met] : verdicts) {
    const Json line{{"type", "target"},
                    {"load", target.load},
                    {"scheme", target.scheme},
                    {"peer", target.peer.empty() ? Json() : Json(target.peer)},
                    {"metric", to_string(target.metric)},
                    {"measured", value},
                    {"bound", to_string(target.bound)},
                    {"target", target.goal},
                    {"met", met}};
    std::cout << line << '\n';
  }
}

}  // namespace stockbench
