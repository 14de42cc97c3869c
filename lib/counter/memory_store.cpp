// The store for `memory:`, which behaves as memcached does but lives inside the object.

#include <mutex>

#include "core/text.hpp"
#include "counter/store.hpp"

namespace stockcas::detail {
namespace {

class MemoryStore final : public CasStore {
 public:
  std::vector<Stored> read(Keys keys, bool /*for_swap*/) override {
    const std::lock_guard lock(mutex_);
    std::vector<Stored> found;
    for (const std::string& key : keys) found.push_back(item(key));
    return found;
  }

  Write swap(std::string_view key, std::string_view value, Token token) override {
    const std::lock_guard lock(mutex_);
    return item(key).token == token ? set(key, std::string(value)) : Write::conflict;
  }

  Write increment(std::string_view key, std::uint64_t step, std::uint64_t& counter) override {
    const std::lock_guard lock(mutex_);
    const auto number = parse_number<std::uint64_t>(item(key).value.value_or(""));
    return number ? set(key, std::to_string(counter = *number + step)) : Write::conflict;
  }

  Write append(std::string_view key, std::string_view text) override {
    const std::lock_guard lock(mutex_);
    std::optional<std::string> value = item(key).value;
    return value ? set(key, value->append(text)) : Write::conflict;
  }

  void erase(std::string_view key) override {
    const std::lock_guard lock(mutex_);
    items_.erase(std::string(key));
  }

 private:
  [[nodiscard]] Stored item(std::string_view key) const {
    const auto found = items_.find(key);
    return found == items_.end() ? Stored() : found->second;
  }

  Write set(std::string_view key, std::string value) {
    items_[std::string(key)] = {std::move(value), ++last_token_};
    return Write::stored;
  }

  std::mutex mutex_;
  StringMap<Stored> items_;
  std::uint64_t last_token_ = 0;
};

}  // namespace

std::shared_ptr<CasStore> open_memory() { return std::make_shared<MemoryStore>(); }

}  // namespace stockcas::detail
