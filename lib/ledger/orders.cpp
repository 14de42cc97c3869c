#include <stockcas/orders.hpp>

namespace stockcas {

// These names are stored in SQL.

std::string_view to_string(OrderState state) {
  switch (state) {
    case OrderState::held: return "held";
    case OrderState::sold: return "sold";
    case OrderState::cancelled: return "cancelled";
    case OrderState::expired: return "expired";
    case OrderState::refunded: return "refunded";
  }
  return {};
}

std::string_view to_string(MovementKind kind) {
  switch (kind) {
    case MovementKind::sell: return "sell";
    case MovementKind::hold: return "hold";
    case MovementKind::confirm: return "confirm";
    case MovementKind::cancel: return "cancel";
    case MovementKind::expire: return "expire";
    case MovementKind::refund: return "refund";
    case MovementKind::restock: return "restock";
    case MovementKind::seed: return "seed";
    case MovementKind::amend: return "amend";
    case MovementKind::confirm_late: return "confirm_late";
    case MovementKind::write_off: return "write_off";
    case MovementKind::adjust: return "adjust";
    case MovementKind::count: return "count";
  }
  return {};
}

std::string_view to_string(OrderChange change) {
  switch (change) {
    case OrderChange::sell: return "sell";
    case OrderChange::hold: return "hold";
    case OrderChange::confirm: return "confirm";
    case OrderChange::extend: return "extend";
    case OrderChange::amend: return "amend";
    case OrderChange::cancel: return "cancel";
    case OrderChange::expire: return "expire";
    case OrderChange::refund: return "refund";
  }
  return {};
}

}  // namespace stockcas
