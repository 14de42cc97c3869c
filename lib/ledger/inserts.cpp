#include "ledger/inserts.hpp"

#include <array>

#include "ledger/stored.hpp"

namespace stockcas::detail {

std::string Insert::into() const {
  std::string text = table;
  for (const sql::Field& field : fields) {
    text.append(&field == fields.data() ? " (" : ", ").append(field.name);
  }
  return text + ")";
}

std::vector<Insert> inserts(const OrderTables& tables, const Changes& changes) {
  using Unit = sql::Field::Unit;
  constexpr auto integer = sql::Type::integer;
  constexpr sql::Field created_at{"created_at", integer, Unit::time};
  constexpr sql::Field expires_at{"expires_at", integer, Unit::time};
  constexpr sql::Field balance{"balance", integer, Unit::stock};
  static constexpr auto order_fields =
      std::to_array<sql::Field>({{"id"}, {"state"}, {"buyer"}, created_at, expires_at});
  static constexpr auto movement_fields = std::to_array<sql::Field>({{"sku"},
                                                                     {"kind"},
                                                                     {"order_id"},
                                                                     {"adjustment_id"},
                                                                     {"delta", integer},
                                                                     balance,
                                                                     created_at});
  static constexpr auto event_fields =
      std::to_array<sql::Field>({{"order_id"}, {"kind"}, {"state"}, {"buyer"}, created_at});

  // These are plain inserts. Two orders that share an id but no SKU share no lock either, so only
  // the primary key stops the second, which is then decided again.
  std::vector<Insert> all{{tables.orders, order_fields},
                          {tables.movements, movement_fields},
                          {tables.events, event_fields}};
  for (const OrderRecord& order : changes.new_orders) {
    all[0].rows.push_back({order.id, stored_name(order.state), sql::or_null(order.buyer),
                           stored(order.created_at), stored(order.expires_at)});
  }
  for (const Movement& movement : changes.movements) {
    all[1].rows.push_back({movement.sku, stored_name(movement.kind),
                           sql::or_null(movement.order_id), sql::or_null(movement.adjustment_id),
                           movement.delta, sql::or_null(movement.balance),
                           stored(movement.created_at)});
  }
  for (const Event& event : changes.events) {
    all[2].rows.push_back({event.order_id, stored_name(event.change), stored_name(event.state),
                           sql::or_null(event.buyer), stored(event.created_at)});
  }
  std::erase_if(all, [](const Insert& insert) { return insert.rows.empty(); });
  return all;
}

}  // namespace stockcas::detail
