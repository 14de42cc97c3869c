#pragma once

#include <chrono>
#include <cstddef>

/// Every fixed limit on input. Anything past one is refused before a server is contacted.
namespace stockcas::limits {

/// A SKU, or the id of an order, buyer, refund or restock.
inline constexpr std::size_t id_bytes = 128;
/// Leaves room for the longest encoded SKU in memcached's 250-byte key.
inline constexpr std::size_t key_prefix_bytes = 64;
/// Lines in one order, refund or restock.
inline constexpr std::size_t cart_lines = 100;
/// The note of an adjust.
inline constexpr std::size_t note_bytes = 1024;
/// The default for every `max_pending` option: calls past it are answered `overloaded`.
inline constexpr std::size_t pending_calls = 65'536;
/// A longer timeout is shortened to this.
inline constexpr std::chrono::hours timeout{24};
/// How long a hold may last.
inline constexpr std::chrono::days hold_ttl{366};

}  // namespace stockcas::limits
