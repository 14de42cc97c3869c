// The store for `memory:`, which behaves as memcached does but lives inside the object.

#include <mutex>

#include "core/text.hpp"
#include "counter/store.hpp"

namespace stockcas::detail {

struct Memory {
  std::mutex mutex;
  StringMap<Stored> items;
  std::uint64_t last_token = 0;
};

namespace {

class MemoryStore final : public CasStore {
 public:
  explicit MemoryStore(Memory& memory) : memory_(memory) {}

  std::vector<Stored> read(Keys keys, bool /*for_swap*/) override {
    const std::lock_guard lock(memory_.mutex);
    std::vector<Stored> found;
    for (const std::string_view key : keys) {
      const auto item = memory_.items.find(key);
      found.push_back(item == memory_.items.end() ? Stored() : item->second);
    }
    return found;
  }

  Write swap(std::string_view key, std::string_view value, std::uint64_t token) override {
    return change(key,
                  [&](const Stored& item) { return item.token == token ? Value(value) : Value(); });
  }

  Write add(std::string_view key, std::string_view value) override {
    const std::lock_guard lock(memory_.mutex);
    const Stored item{std::string(value), ++memory_.last_token};
    return memory_.items.try_emplace(std::string(key), item).second ? Write::stored
                                                                    : Write::conflict;
  }

  Write increment(std::string_view key, std::uint64_t step, std::uint64_t& counter) override {
    return change(key, [&](const Stored& item) {
      const auto number = parse_number<std::uint64_t>(item.value.value_or(""));
      return number ? Value(std::to_string(counter = *number + step)) : Value();
    });
  }

  Write append(std::string_view key, std::string_view text) override {
    return change(key,
                  [&](const Stored& item) { return Value(item.value.value_or("").append(text)); });
  }

  void erase(std::string_view key) override {
    const std::lock_guard lock(memory_.mutex);
    memory_.items.erase(std::string(key));
  }

 private:
  using Value = std::optional<std::string>;

  /// Replaces an item that exists by `new_value(item)`, if that returns one.
  template <class NewValue>
  Write change(std::string_view key, NewValue new_value) {
    const std::lock_guard lock(memory_.mutex);
    const auto item = memory_.items.find(key);
    Value value = item == memory_.items.end() ? Value() : new_value(item->second);
    if (!value) return Write::conflict;
    item->second = {std::move(value), ++memory_.last_token};
    return Write::stored;
  }

  Memory& memory_;
};

}  // namespace

std::shared_ptr<Memory> new_memory() { return std::make_shared<Memory>(); }

std::unique_ptr<CasStore> open_memory(Memory& memory) {
  return std::make_unique<MemoryStore>(memory);
}

}  // namespace stockcas::detail
