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

// Only remarks that leave the meaning alone: "Qty (reserved)" and "Stock (cases)" are not stock.
const Names harmless_remarks = fold_all({
    "", "not editable", "pcs", "units", "each", "ea", "Stk", "Stück", "pièces", "uds", "unidades",
    "件", "个", "個"});

const Names code_words = fold_all({
    "SKU", "code", "item", "part", "article", "Artikel", "réf", "código", "编码", "コード", "番号"});
const Names quantity_words = fold_all({
    "qty", "quantit", "stock", "avail", "on hand", "inventory", "Bestand", "Menge", "qté", "dispon",
    "cantidad", "existencia", "库存", "数量", "在庫"});
// clang-format on

bool is_among(std::string_view header, const Names& names) {
  const std::string key = folded(header);
  return std::ranges::any_of(names, [&](const std::string& name) {
    return key.starts_with(name) &&
           std::ranges::count(harmless_remarks, key.substr(name.size())) > 0;
  });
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

bool yields_to_sku(std::string_view header) {
  return is_among(header, yielding_sku_names) && !mentions_sku(header);
}

bool is_weak_quantity_name(std::string_view header) {
  return is_among(header, weak_quantity_names);
}

bool mentions_sku(std::string_view header) { return mentions(header, {"sku"}); }
bool mentions_code(std::string_view header) { return mentions(header, code_words); }
bool mentions_quantity(std::string_view header) { return mentions(header, quantity_words); }

}  // namespace stockctl
