#include "faults/wire.hpp"

#include <map>
#include <thread>
#include <utility>

namespace faults {
namespace {

/// Reads what a client sends on one connection, from its start, and finds the SQL in it.
class SqlReader {
 public:
  explicit SqlReader(bool postgres) : postgres_(postgres) {}

  /// The statements of the round trip that `bytes` complete. Empty if they complete none.
  std::string read(std::string_view bytes) {
    unread_ += bytes;
    std::string sql;
    for (std::size_t size = 0; (size = next_size()) <= unread_.size(); unread_.erase(0, size)) {
      const std::string message = unread_.substr(0, size);
      sql += postgres_ ? read_postgres(message) : read_mysql(message);
    }
    return sql;
  }

 private:
  /// A MySQL packet has a little-endian length of three bytes, and a sequence number. A PostgreSQL
  /// message has a letter, except at start-up, and then a big-endian length that counts itself.
  [[nodiscard]] std::size_t next_size() const {
    if (unread_.size() < 5) return 5;
    const auto byte = [&](std::size_t i) -> std::size_t { return std::uint8_t(unread_[i]); };
    if (!postgres_) return 4 + (byte(0) | byte(1) << 8 | byte(2) << 16);
    const std::size_t at = byte(0) == 0 ? 0 : 1;
    return at + (byte(at) << 24 | byte(at + 1) << 16 | byte(at + 2) << 8 | byte(at + 3));
  }

  /// Parse is "name\0text\0", Bind is "portal\0name\0", and Sync ends a pipeline.
  std::string read_postgres(const std::string& message) {
    const char type = message.front();
    if (type == 'S') return std::exchange(pipeline_, {});
    if (type != 'P' && type != 'B') return {};
    const std::string first = message.c_str() + 5;
    const std::string second = message.c_str() + 5 + first.size() + 1;
    if (type == 'P') {
      prepared_[first] = second;
    } else {
      pipeline_ += prepared_[second] + ";";
    }
    return {};
  }

  static std::string read_mysql(const std::string& packet) {
    constexpr char query = 0x03;
    return packet[3] == 0 && packet[4] == query ? packet.substr(5) + ";" : "";
  }

  bool postgres_;
  std::string unread_;
  std::map<std::string, std::string> prepared_;
  std::string pipeline_;
};

/// `locked` says whether the connection holds row locks, and is brought up to date.
std::optional<Wire::Step> step_of(const std::string& sql, bool& locked) {
  const auto has = [&](const char* words) { return sql.find(words) != sql.npos; };
  if (has("ROLLBACK;")) locked = false;
  const bool was_locked = locked;
  const bool locks = has("FOR UPDATE") || has("FOR NO KEY UPDATE");
  const bool commits = has("COMMIT;");
  locked = (locked || locks) && !commits;
  if (commits && was_locked) return Wire::Step::commit;
  if (commits && locks) return Wire::Step::whole;
  if (locks) return Wire::Step::lock;
  return std::nullopt;
}

}  // namespace

Wire::Wire(std::string server)
    : postgres_(server.starts_with("postgres")), proxy_(std::move(server)) {
  proxy_.script([this](std::string_view request) { return inspect(request); });
}

bool Wire::spring(Trap trap) {
  std::unique_lock lock(mutex_);
  trap_ = std::move(trap);
  sprung_.wait_for(lock, std::chrono::seconds(3), [this] { return !trap_; });
  return !std::exchange(trap_, std::nullopt);
}

support::Fate Wire::inspect(std::string_view request) {
  // The proxy gives each connection a thread.
  thread_local SqlReader reader(postgres_);
  thread_local bool locked = false;
  const std::optional<Step> step = step_of(reader.read(request), locked);

  std::unique_lock lock(mutex_);
  if (!trap_ || trap_->step != step) return support::Fate::pass;
  const Trap trap = *std::exchange(trap_, std::nullopt);
  if (trap.action) trap.action();
  lock.unlock();
  sprung_.notify_one();
  std::this_thread::sleep_for(trap.delay);
  return trap.fate;
}

}  // namespace faults
