#include "stockctl/stock_file/names.hpp"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <vector>

#include "stockctl/stock_file/text.hpp"

namespace stockctl {
namespace {

using Names = std::vector<std::string>;

Names fold_all(std::initializer_list<std::string_view> names) {
  Names keys;
  for (const std::string_view name : names) keys.push_back(folded(name));
  return keys;
}

// clang-format off
const Names sku_names = fold_all({
    "SKU", "SKU code", "SKU id", "item SKU", "product SKU", "seller SKU", "variant SKU",
    "code", "item code", "product code", "stock code", "item no", "item number", "part number",
    "编码", "SKU编码", "商品编码", "商品编号", "商家编码", "产品编码", "物料编码", "货号"});
const Names yielding_sku_names = fold_all({
    "Artikelnummer", "Artikelnr", "Art.-Nr.", "Produktnummer", "Artikelcode",
    "référence", "réf", "référence article", "référence produit", "code article", "code produit",
    "UGS", "referencia", "código", "código de artículo", "código artículo", "código de producto",
    "código producto", "商品コード", "商品番号", "商品管理番号", "品番", "品目コード", "SKUコード"});

const Names quantity_names = fold_all({
    "quantity", "qty", "stock", "stock level", "stock qty", "stock quantity", "free stock",
    "available", "available qty", "available quantity", "available stock", "available to sell",
    "qty available", "qty avail", "quantity available", "on hand", "qty on hand",
    "quantity on hand", "inventory", "inventory qty", "inventory quantity", "variant inventory qty",
    "Bestand", "Lagerbestand", "Lagermenge", "verfügbarer Bestand", "verfügbare Menge",
    "quantité", "qté", "quantité en stock", "quantité disponible", "stock disponible",
    "cantidad", "cantidad disponible", "existencia", "existencias", "inventario",
    "数量", "库存", "库存数", "库存量", "库存数量", "可用数", "可用数量", "可用库存", "可售库存",
    "可用量", "可售数", "可售数量", "在庫", "在庫数", "在庫数量"});
const Names weak_quantity_names = fold_all({
    "account", "units", "count", "in stock", "Menge", "Anzahl", "Stückzahl", "verfügbar",
    "en stock", "disponible", "unidades", "個数"});

// Any run of these is a name too, such as "Closing stock on hand", if it has one of the first list.
const Names stock_words = fold_all({
    "stock", "in stock", "inventory", "quantity", "qty", "available", "on hand", "in hand", "SOH",
    "QOH"});
const Names filler_words = fold_all({
    "units", "level", "balance", "count", "current", "closing", "ending", "total", "physical"});
const Names other_stock_words = fold_all({
    "reserved", "committed", "allocated", "opening", "incoming", "on order", "sold", "damaged"});

// Only remarks that leave the meaning alone: "Qty (reserved)" and "Stock (cases)" are not stock.
const Names harmless_remarks = fold_all({
    "", "not editable", "pcs", "units", "each", "ea", "Stk", "Stück", "pièces", "uds", "unidades",
    "件", "个", "個"});
// After a number there can be more of them. In a header, "Stock no" and "Stock unit" are not stock.
const Names piece_units = fold_all({
    "pc", "pcs", "pce", "piece", "pieces", "unit", "units", "item", "items", "each", "ea", "no",
    "nos", "St", "Stk", "Stück", "u", "ud", "uds", "un", "unidad", "unidades", "pz", "stuks", "szt",
    "ks", "kpl", "adet", "шт", "件", "个", "個", "点", "개"});

const Names code_words = fold_all({
    "SKU", "code", "item", "part", "article", "Artikel", "réf", "código", "编码", "コード", "番号"});
const Names quantity_words = fold_all({
    "qty", "quantit", "stock", "avail", "on hand", "inventory", "Bestand", "Menge", "qté", "dispon",
    "cantidad", "existencia", "库存", "数量", "在庫", "balance", "saldo", "remaining", "in hand",
    "SOH", "QOH"});
const Names figure_words = fold_all({
    "price", "cost", "value", "weight", "Preis", "prix", "precio", "价", "価"});
// clang-format on

bool is_harmless_remark(std::string_view key) {
  return std::ranges::count(harmless_remarks, key) > 0;
}

bool is_among(std::string_view header, const Names& names) {
  const std::string key = folded(header);
  return std::ranges::any_of(names, [&](const std::string& name) {
    return key.starts_with(name) && is_harmless_remark(key.substr(name.size()));
  });
}

/// Removes one of `words` from the front of `key`, if it is there.
bool take_word(std::string_view& key, const Names& words) {
  const auto word = std::ranges::find_if(words, [&](auto& w) { return key.starts_with(w); });
  if (word != words.end()) key.remove_prefix(word->size());
  return word != words.end();
}

bool mentions(std::string_view header, const Names& words) {
  const std::string key = folded(header);
  return std::ranges::any_of(words, [&](const auto& word) { return key.find(word) != key.npos; });
}

}  // namespace

bool names_sku(std::string_view header) {
  return is_among(header, sku_names) || yields_to_sku(header);
}

bool names_quantity(std::string_view header) {
  return is_among(header, quantity_names) || is_weak_quantity_name(header);
}

bool describes_stock(std::string_view header) {
  const std::string key = folded(header);
  std::string_view rest = key;
  for (bool about_stock = false; !about_stock || !is_harmless_remark(rest);) {
    if (take_word(rest, stock_words)) {
      about_stock = true;
    } else if (!take_word(rest, filler_words)) {
      return false;
    }
  }
  return true;
}

bool names_pieces(std::string_view unit) {
  return std::ranges::count(piece_units, folded(unit)) > 0;
}

bool yields_to_sku(std::string_view header) {
  return is_among(header, yielding_sku_names) && !mentions_sku(header);
}

bool is_weak_quantity_name(std::string_view header) {
  return is_among(header, weak_quantity_names);
}

bool mentions_sku(std::string_view header) { return mentions(header, {"sku"}); }
bool mentions_code(std::string_view header) { return mentions(header, code_words); }
bool mentions_quantity(std::string_view header) { return mentions(header, quantity_words); }
bool mentions_other_stock(std::string_view header) { return mentions(header, other_stock_words); }

bool names_other_figure(std::string_view header) {
  return mentions(header, figure_words) || mentions_code(header) || folded(header) == "id";
}

}  // namespace stockctl
