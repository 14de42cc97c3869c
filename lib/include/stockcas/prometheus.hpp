#pragma once

#include <map>
#include <string>

#include <stockcas/stats.hpp>

namespace stockcas {

struct GateStats;
struct InventoryStats;

/// Names and values that are put on every sample, such as {{"shop", "berlin"}}.
using Labels = std::map<std::string, std::string>;

/// What `stats()` returned, in Prometheus's text format, for your own /metrics page.
///
/// The names start with "stockcas_counter_", "stockcas_gate_" or "stockcas_inventory_", so one page
/// can hold one text of each kind. Throws std::invalid_argument for a label name that Prometheus
/// does not allow, or that is used here: "stage", "effect", "reason" and "le".
[[nodiscard]] std::string to_prometheus(const Stats& stats, const Labels& labels = {});
[[nodiscard]] std::string to_prometheus(const GateStats& stats, const Labels& labels = {});
[[nodiscard]] std::string to_prometheus(const InventoryStats& stats, const Labels& labels = {});

}  // namespace stockcas
