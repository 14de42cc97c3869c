#include "stockctl/stock_file/stock_file.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <initializer_list>
#include <sstream>
#include <string_view>

namespace stockctl {
namespace {

using namespace std::string_literals;
using Stock = std::vector<stockcas::Line>;
using LineNumbers = std::vector<std::size_t>;

const Stock lamp_and_bulb{{"LAMP", 40}, {"0072", 0}};

StockFile read(const std::string& text, const StockFileOptions& options = {}) {
  std::istringstream input(text);
  return read_stock_file(input, options);
}

Stock stock_of(const std::string& text, const StockFileOptions& options = {}) {
  const StockFile file = read(text, options);
  CHECK(file.refused.empty());
  return file.stock;
}

LineNumbers lines_of(const std::vector<RowNote>& notes) {
  LineNumbers lines;
  for (const RowNote& note : notes) lines.push_back(note.line);
  return lines;
}

/// Checks that the file, or one of its rows, is refused in a message with all of `words`.
void check_refused(const std::string& text, std::initializer_list<std::string_view> words,
                   const StockFileOptions& options = {}) {
  std::string message;
  try {
    for (const RowNote& note : read(text, options).refused) {
      message += "line " + std::to_string(note.line) + ": " + note.text + "\n";
    }
  } catch (const std::invalid_argument& error) {
    message = error.what();
  }
  INFO(text.substr(0, 100), " gave: ", message);
  for (const auto word : words) CHECK(message.find(word) != message.npos);
}

std::string with_quantity(const std::string& quantity, const std::string& delimiter = ",") {
  return "sku" + delimiter + "qty\nLAMP" + delimiter + '"' + quantity + "\"\n";
}

TEST_SUITE_BEGIN("stock file");

TEST_CASE("the layout of an export does not change its stock") {
  for (const std::string text : {
           "sku,qty\nLAMP,40\n0072,0",
           "sku;qty\rLAMP;40\r0072;0\r",
           "note\tsku\tx\tqty\n\tLAMP\t\t40\n6\" base\t0072\t\t0\n",
           "\uFEFF\"SKU\";\"Qty\"\r\n\"LAMP\";\"40\"\r\n;\r\n\r\n\"0072\";\"0\"\r\n",
           "Lights, spring;;\n\nCode;Name;Stock;\nLAMP;Lamp, tall;40,00;\n0072;Bulb;0;\n",
           "sep=|\nsku|qty\nLAMP|40\n0072|0\n",
           "sku,qty\nLAMP,40,\n0072,0,\n",
           "sku,qty,note\nLAMP,40\n0072,0,new\n",
           "sku\u00A0, qty\n\u3000LAMP\t,\u00A040\n=\"0072\",\"=\"\"0\"\"\"\n",
           "sku,text,qty\nLAMP,\"tall, 9\"\"\nred, blue\",40\n0072,,0\n",
           "Variant_SKU,In stock?,Available (not editable),On hand (now)\nLAMP,1,40,41\n0072,0,0,2",
           "货号,库存（件）\nLAMP,40\n0072,0\n",
       }) {
    CAPTURE(text);
    CHECK(stock_of(text) == lamp_and_bulb);
  }
}

TEST_CASE("other encodings are read only when named") {
  const std::string gbk = "\xB1\xE0\xC2\xEB,\xBF\xE2\xB4\xE6\n\xB5\xC6,3\n";
  CHECK(stock_of(gbk, {.encoding = "GBK"}) == Stock{{"灯", 3}});
  check_refused(gbk, {"--encoding"});
  check_refused(gbk, {"--encoding", "KLINGON"}, {.encoding = "KLINGON"});

  std::string utf16;
  for (const char c : "sku\tqty\r\nLAMP\t40\r\n0072\t0"s) utf16 += {c, '\0'};
  CHECK(stock_of("\xFF\xFE" + utf16, {.encoding = "UTF-16"}) == lamp_and_bulb);
  check_refused(utf16, {"--encoding UTF-16", "--encoding GBK", "--encoding WINDOWS-1252"});
}

TEST_CASE("the last letter of a file survives a decoder that waits for accents") {
  CHECK(stock_of("qty,sku\n4,TEA", {.encoding = "WINDOWS-1258"}) == Stock{{"TEA", 4}});
}

TEST_CASE("a workbook is refused with advice to save it as CSV") {
  check_refused("PK\x03\x04 sheet", {"workbook", "CSV", "ssconvert"});
  check_refused("\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", {"workbook", "CSV", "ssconvert"});
}

TEST_CASE("options name the columns") {
  CHECK(stock_of("Ref,Rest,sku\nLAMP,40,a\n0072,0,b\n",
                 {.sku_header = "ref", .quantity_header = "Rest"}) == lamp_and_bulb);
  CHECK(stock_of("stock,qty\nLAMP,40\n0072,0\n", {.sku_header = "stock"}) == lamp_and_bulb);
  CHECK(stock_of("sku,Qty,QTY\nLAMP,1,40\n0072,1,0\n", {.quantity_header = "QTY"}) ==
        lamp_and_bulb);
  check_refused("sku,qty\nLAMP,1\n", {"Rest", "--quantity-header"}, {.quantity_header = "Rest"});
}

TEST_CASE("a column is never guessed") {
  check_refused("sku,available,on hand\nLAMP,1,2\n", {"available", "on hand", "--quantity-header"});
  check_refused("sku,code,qty\nLAMP,L,2\n", {"--sku-header"});
  check_refused("sku,qty (reserved)\nLAMP,2\n", {"--quantity-header"});
  check_refused("LAMP,40\n0072,0\n", {"no header", "--sku-header", "--quantity-header"});
}

TEST_CASE("a weak or general name does not win over the real quantity column") {
  for (const std::string header :
       {"Account,SKU,Qty on hand (each)", "Code,Units,Qty Avail", "sku,On hand,Available to sell",
        "商品编码,库存数量,可售数量", "货号,库存,可用量", "sku,Count,Closing stock",
        "sku,In stock,Sellable qty", "sku,Units (ea),期末库存"}) {
    check_refused(header + "\n1,2,3\n", {"could be in any of", "--quantity-header"});
  }
  CHECK(stock_of("sku,Units,Net qty\nA,1,2\n", {.quantity_header = "Units"}) == Stock{{"A", 1}});
  for (const std::string name : {"Units", "In stock", "Free stock", "Qty (ea)", "可售数"}) {
    CHECK(stock_of("Stock code," + name + "\nA,1\n") == Stock{{"A", 1}});
  }
}

TEST_CASE("the headers of the columns that were read are reported") {
  const StockFile file = read("Name, Item No. ,\"Qty\n(each)\"\nLamp,A,1\n");
  CHECK(file.sku_header == "Item No.");
  CHECK(file.quantity_header == "Qty\\x0a(each)");
}

TEST_CASE("one decimal comma makes every thousands comma in the file ambiguous") {
  for (const std::string decimal : {"500,00", "2,5", "-1,5", "1.200,00"}) {
    const std::string text = "sku,qty\nA,\"5,000\"\nB,\"" + decimal + "\"\nC,\"1,200\"\n";
    check_refused(text, {"line 2: quantity '5,000' of 'A' is ambiguous", "line 4"});
  }
  CHECK(stock_of("sku,qty,price\nA,\"5,000\",\"2,5\"\nB,\"1,200,000\",1\n") ==
        Stock{{"A", 5'000}, {"B", 1'200'000}});
}

TEST_CASE("other values in the column settle what a mark means") {
  for (const auto& [rows, units] : {std::pair{"A,8.000\nB,0.000", 8},
                                    {"A,8.000\nB,4100.000", 8},
                                    {"A,\"8,000\"\nB,\"0,000\"", 8}}) {
    const std::string text = rows;
    CAPTURE(text);
    CHECK(stock_of("sku,qty\n" + text).at(0).quantity == units);
  }
  for (const auto& [rows, units] : {std::pair{"A;8,000\nB;0,000", 8},
                                    {"A;8.000\nB;12,00", 8'000},
                                    {"A;8.000\nB;1.000.000", 8'000},
                                    {"A;8,000\nB;12.00", 8'000}}) {
    const std::string text = rows;
    CAPTURE(text);
    CHECK(stock_of("sku;qty\n" + text).at(0).quantity == units);
  }
  check_refused("sku;qty\nA;8.000\nB;1.0\nC;1,0\n", {"line 2", "ambiguous", "--decimal-mark"});
  check_refused("sku;qty;price\nA;8.000;9.50\n", {"line 2", "ambiguous", "--decimal-mark"});
}

TEST_CASE("an option gives the decimal mark when no value settles it") {
  CHECK(stock_of("sku;qty\nA;8.000\n", {.decimal_mark = '.'}) == Stock{{"A", 8}});
  CHECK(stock_of("sku;qty\nA;8.000\n", {.decimal_mark = ','}) == Stock{{"A", 8'000}});
  CHECK(stock_of(with_quantity("8,000"), {.decimal_mark = ','}) == Stock{{"LAMP", 8}});
  check_refused("sku;qty\nA;8,00\n", {"line 2", "decimal mark"}, {.decimal_mark = '.'});
}

TEST_CASE("a listing's number is not taken for the SKU when another header mentions one") {
  const std::string text = "Item number,Own label (SKU),Qty\n551,LAMP,40\n552,0072,0\n";
  check_refused(text, {"'Item number', 'Own label (SKU)'", "--sku-header"});
  CHECK(stock_of(text, {.sku_header = "own label (sku)"}) == lamp_and_bulb);
  CHECK(stock_of("SKU,Parent SKU,Reference,Qty\nLAMP,L,a,40\n0072,L,b,0\n") == lamp_and_bulb);
}

TEST_CASE("German, French, Spanish and Japanese headers and footers are known") {
  for (const auto& [header, footer] : {std::pair{"Art.-Nr.;Bestand (Stk.)", "Summe"},
                                       {"RÉFÉRENCE;QUANTITÉ", "Total général"},
                                       {"Code article;Qte", "Sous-total"},
                                       {"Co\u0301digo;Existencias", "Totales"},
                                       {"商品コード;在庫数", "合計"},
                                       {"商品ｺｰﾄﾞ;在庫（個）", "総計"}}) {
    CHECK(stock_of(header + "\nLAMP;40\n0072;0\n"s + footer + ";40\n") == lamp_and_bulb);
  }
  check_refused("Artikelnr;Menge;Freier Bestand\nA;6;2\n", {"could be in any of"});
}

TEST_CASE("a column can be given by its position") {
  CHECK(stock_of("Lights\n,qty\nLAMP,40\n0072,0\n", {.sku_header = "1"}) == lamp_and_bulb);
  CHECK(stock_of("sku,\nLAMP,40\n0072,0\n", {.quantity_header = "2"}) == lamp_and_bulb);
  CHECK(stock_of("sku,x,2\nLAMP,1,40\n0072,1,0\n", {.quantity_header = "2"}) == lamp_and_bulb);
  check_refused("sku,qty,qty\nA,1,2\n", {"--quantity-header 2 or 3"});
  check_refused("sku,qty\nA,1\n", {"no quantity column '3'"}, {.quantity_header = "3"});

  const StockFileOptions positions{.sku_header = "1", .quantity_header = "2"};
  for (const std::string text : {"LAMP,40\n0072,0\n", "LAMP;40,00\n0072;0,00\n",
                                 "Lights,\nWhat,Left\nLAMP,40\nWhat,Left\n0072,0\n"}) {
    CAPTURE(text);
    CHECK(stock_of(text, positions) == lamp_and_bulb);
  }
  CHECK(stock_of("2,1\n", positions) == Stock{{"2", 1}});
  check_refused("A,2 boxes\nB,some\n", {"line 1", "line 2"}, positions);
}

TEST_CASE("a wide header is listed whole, with the likely columns first") {
  std::string extras;
  for (int i = 0; i < 60; ++i) extras += ",Extra " + std::to_string(i);
  check_refused("sku" + extras + ",Stock at depot,Vapaana\nA\n",
                {"among 'Stock at depot', 'sku'", "'Vapaana';"});
  check_refused("Kod" + extras + ",Vapaana\nA\n", {"no header", "'Kod'", "'Vapaana'"});
  for (int i = 0; i < 4; ++i) extras += extras;
  check_refused("sku" + extras + ",Stock at depot\nA\n", {"'Stock at depot'", "and 662 more"});
}

TEST_CASE("an account is not the quantity when another column could be") {
  for (const std::string other : {"Balance", "Bal.", "Vapaana"}) {
    check_refused("Code,Name,Account," + other + "\nLAMP,Lamp,5010,\nA,Bulb,5010,4 pcs\n",
                  {"'Account', '" + other + "'", "--quantity-header"});
  }
  check_refused("sku,Units,Balance\nLAMP,6,40\n", {"'Units', 'Balance'"});
  for (const std::string text : {"code,account\nLAMP,40\n0072,0\n",
                                 "id,code,name,account,price\n1,LAMP,Lamp,40,9.5\n2,0072,B,0,2\n",
                                 "Artikelnr;Menge;VK\nLAMP;40;9\n0072;0;2\n"}) {
    CHECK(stock_of(text) == lamp_and_bulb);
  }
}

TEST_CASE("a name that is made of words for stock is known, unless a usual name is there too") {
  for (const std::string name :
       {"Stock On Hand", "Qty in stock", "Current inventory", "ON_HAND_QTY", "Closing stock (pcs)",
        "Units in stock", "Stock balance", "SOH"}) {
    CHECK(stock_of("sku,Opening stock," + name + "\nLAMP,1,40\n0072,1,0\n") == lamp_and_bulb);
    CHECK(stock_of("sku," + name + ",Available\nLAMP,1,40\n0072,1,0\n") == lamp_and_bulb);
  }
  for (const std::string name : {"Stock value", "Stock on order", "Closing balance", "Qty in",
                                 "Stock No.", "Stock unit", "In stock?"}) {
    check_refused("sku," + name + "\nLAMP,1\n", {"no quantity column"});
  }
  check_refused("sku,Stock on hand,Current stock\nLAMP,1,2\n", {"could be in any of"});
}

TEST_CASE("a header may take several rows") {
  for (const std::string header :
       {"Lights Ltd\nSKU,1 to 9 June,\n,Closing,\n,Qty,Rate", ",Stock,Price\nSKU,,",
        "SKU,Stock,\n,Available,Reserved", "Item,Qty,Unit\nNo.,on hand,price",
        "SKU,Stock,Price\n,(pcs),(EUR)", "Inventory\nCode,,\n,Quantity,Value"}) {
    CAPTURE(header);
    CHECK(stock_of(header + "\nLAMP,40,9\n0072,0,2\n") == lamp_and_bulb);
  }
  const std::string depots = "SKU,Stock,,Price\n,North,South,\nLAMP,1,40,9\n0072,1,0,2\n";
  check_refused(depots, {"'North', 'South'", "--quantity-header"});
  CHECK(stock_of(depots, {.quantity_header = "South"}) == lamp_and_bulb);
  check_refused("Goods,June,\n,Qty,Rate\nLAMP,40,9\n", {"'Goods'", "--sku-header"});
  check_refused("SKU,Reserved,\n,Qty,Rate\nLAMP,40,9\n", {"'Reserved Qty'", "--quantity-header"});
  check_refused("Inventory\n,SKU,Left\n1,LAMP,40\n", {"--quantity-header"});
  check_refused("Report:,Stock\nSKU,Price\nLAMP,40\n", {"column among"});
}

TEST_CASE("a unit that means single pieces may follow a quantity") {
  for (const std::string unit : {" Nos", ".00 Nos.", "pcs", ",0 Stück", "\u00A0шт.", "件", " EA"}) {
    CAPTURE(unit);
    CHECK(stock_of("sku;qty\nLAMP;40" + unit + "\n0072;0" + unit + "\n") == lamp_and_bulb);
  }
  CHECK(stock_of("sku;qty\nA;8.000 Nos\nB;0.000 Nos\n").at(0).quantity == 8);
  for (const std::string text : {"2 dozen", "2k", "2.5 pcs", "pcs", "2 pcs 3", "2-"}) {
    check_refused(with_quantity(text), {"line 2"});
  }
}

TEST_CASE("a total is told by its sum and its shape, in any language") {
  const Stock stock{{"LAMP-1", 40}, {"0072", 2}};
  for (const std::string text :
       {"sku;qty\nLAMP-1;40\n0072;2\nΣΥΝΟΛΟ;42\n", "sku;qty\nLAMP-1;40\n0072;2\nYhteensä 2;42,00\n",
        "sku;qty\nLAMP-1;40\n;5\n0072;2\nJUMLAH:;47\n;9",
        "sku;name;qty\nLAMP-1;Lamp;40\n0072;Bulb;2\nTOPLAM;;42\n",
        "sku;qty\nLAMP-1;40\nSubtotal;40\n0072;2\nSubtotal;2\nВсего;42\n"}) {
    CAPTURE(text);
    const StockFile file = read(text);
    CHECK(file.stock == stock);
    CHECK(file.refused.empty());
    CHECK(file.warnings.size() == 1);
  }
  const std::string groups = "A-1;4\nB-1;3\nИтого 1;7\nA-1;1\nИтого 2;1\nB-1;2\nA-1;4\nИтого 3;6\n";
  CHECK(stock_of("sku;qty\n" + groups + "Всего;14\n", {.sum_duplicates = true}) ==
        Stock{{"A-1", 9}, {"B-1", 5}});
}

TEST_CASE("a row that could be either a total or a SKU is never silently stock") {
  check_refused("sku,qty\nLAMP-1,40\n0072,2\nTOPLAM,42\n", {"line 4", "'TOPLAM'", "total"});
  check_refused("sku,qty\nLAMP-1,40\n0072,2\nRazem,42\n", {"line 4", "'Razem'", "total"});
  check_refused("sku,qty\nPółnoc,42\nLAMP-1,40\n0072,2\n", {"line 2", "total"});
  CHECK(stock_of("sku,qty\nLAMP-1,40\nTOPLAM,42\n0072,2\n").size() == 3);
  for (const std::string rows :
       {"LAMP-1,40\n0072,0\nRazem,40\n", "PHONE,5\nCASE-1,2\nCASE-2,3\n",
        "Razem,42\nLAMP-1,40\n0072,2\n", "iPhone-15,200\nCASE-1,100\nCASE-2,100\n",
        "CASE-1,100\nCASE-2,100\nPHONE-128 Pro,200\n"}) {
    const StockFile file = read("sku,qty\n" + rows);
    CHECK(file.stock.size() == 3);
    CHECK(file.warnings.size() == 1);
  }
}

TEST_CASE("a SKU whose quantity happens to be the sum of others is stock") {
  for (const std::string rows :
       {"A,1\nB,2\nC,3\nD,6\n", "A-1,1\nA-2,2\nA-3,3\nA-4,6\n", "灯,1\n杯,2\n碗,3\n壶,6\n",
        "A-1,1\nA-2,2\nTea pot,3\nA-4,9\n", "a-1,5\na-2,5\na-3,5\na-4,5\n",
        "A-1,9223372036854775807\nA-2,9223372036854775807\nA-3,3\nLamp,1\n"}) {
    CAPTURE(rows);
    const StockFile file = read("sku,qty\n" + rows);
    CHECK(file.stock.size() == 4);
    CHECK(file.warnings.empty());
  }
}

TEST_CASE("the apostrophe that marks text is dropped, and any other is kept") {
  CHECK(stock_of("sku,qty\n'0072,'3\n'-X,1\n'90s-TEE,2\n") ==
        Stock{{"0072", 3}, {"-X", 1}, {"'90s-TEE", 2}});
  check_refused("sku,qty\nA,'-3\n", {"line 2", "negative", "--negative-as-zero"});
}

TEST_CASE("an oversold SKU reads as zero on request, after its rows are added up") {
  const StockFile file = read("sku,qty\nLAMP,-2\n0072,'-3\nLAMP,42\n",
                              {.sum_duplicates = true, .negative_as_zero = true});
  CHECK(file.stock == lamp_and_bulb);
  CHECK(lines_of(file.warnings) == LineNumbers{2});
}

TEST_CASE("rows that are read but may be wrong give one warning for each kind") {
  const StockFile lists = read("sku,qty\nA,1\n\"B-S,B-L\",2\n\"C-S,C-L\",2\n");
  CHECK(lists.stock.size() == 3);
  REQUIRE(lines_of(lists.warnings) == LineNumbers{3});
  CHECK(lists.warnings[0].text.starts_with("'B-S,B-L' is read as one SKU"));
  CHECK(lists.warnings[0].text.ends_with("(2 rows are like this)"));

  const StockFile splits = read("sku,qty,price\nA,1,200\nB,3,500\n");
  CHECK(splits.stock == Stock{{"A", 1}, {"B", 3}});
  REQUIRE(lines_of(splits.warnings) == LineNumbers{2});
  CHECK(splits.warnings[0].text.find("'1,200'") != std::string::npos);
  CHECK(read("sku,qty,price\nA,1,200\nB,3,9.50\n").warnings.empty());
}

TEST_CASE("a quantity that may run on into a column without numbers is ambiguous") {
  for (const std::string other : {"B,5,x", "B,5,", "B,5"}) {
    check_refused("sku,qty,note\nA,1,200\n" + other + "\nC,12,000\n",
                  {"line 2", "'1,200'", "ambiguous", "line 4"});
  }
  for (const std::string text :
       {"sku,qty,price\nA,1,200\nC,2,n/a\nB,5,9.50\n",
        "sku,qty,price\nA,1,200\nB,5,300\nTotal,6,\n", "sku;qty;note\nA;1;200\nB;5;x\n",
        "qty,sku\n1,200\n5,B\n", "sku,qty,note\nA,1.0,200\nB,5,x\n"}) {
    CAPTURE(text);
    CHECK(stock_of(text).at(0).quantity == 1);
  }
}

TEST_CASE("a quantity that may run on is ambiguous even if every row has that shape") {
  const StockFileOptions positions{.sku_header = "1", .quantity_header = "2"};
  for (const std::string rest : {"400", "400.00", "400 pcs", "400,000"}) {
    check_refused("LAMP,2," + rest + "\n", {"line 1", "'2,400", "ambiguous"}, positions);
    check_refused("sku,qty,remark,bin\nLAMP,2," + rest + "\n", {"line 2", "'2,400", "ambiguous"});
  }
  check_refused("qty,sku,remark\n2,400,LAMP\n", {"line 2", "'2,400'"});
  check_refused("sku,qty,remark\nLAMP,-2,400\n", {"ambiguous"}, {.negative_as_zero = true});

  for (const std::string rows : {"\"LAMP\",\"2\",\"400\"", "LAMP, 2, 400", "LAMP,2,400\nA,0,400"}) {
    CHECK(stock_of(rows, positions).at(0).quantity == 2);
  }
  CHECK(stock_of("sku,qty,hylly\nLAMP,2,400\n", {.decimal_mark = ','}) == Stock{{"LAMP", 2}});
}

TEST_CASE("direction marks around a SKU are trimmed") {
  CHECK(stock_of("sku,qty\n\u200ELAMP\u200F,40\n\u202A0072\u202C,0\n") == lamp_and_bulb);
}

TEST_CASE("footers are skipped, and SKUs that resemble them are kept") {
  CHECK(stock_of("sku,qty\nS-UM,1\nSUM(XL),2\n总数,3\nOverall total,3\nSum:,3\nSUM,3\n"
                 "Sum (2 items),3\nSub-total,3\n") == Stock{{"S-UM", 1}, {"SUM(XL)", 2}});
}

TEST_CASE("whole numbers are read in their usual spellings") {
  for (const std::string text :
       {"3400", "+3400", "03400", "3400.0000", "3400,00", "3,400", "3,400.00", "3.400,00", "3 400",
        "3\u202F400,0", "3'400", "3400.000"}) {
    CAPTURE(text);
    CHECK(stock_of(with_quantity(text)) == Stock{{"LAMP", 3400}});
  }
  CHECK(stock_of(with_quantity("2.500.000", ";")) == Stock{{"LAMP", 2'500'000}});
  CHECK(stock_of(with_quantity("25,00,000")) == Stock{{"LAMP", 2'500'000}});
  CHECK(stock_of(with_quantity("-0.00")) == Stock{{"LAMP", 0}});
  CHECK(stock_of(with_quantity("9223372036854775807")) == Stock{{"LAMP", INT64_MAX}});
}

TEST_CASE("any other quantity is refused with its line, value and reason") {
  for (const auto& [text, reason] : {std::pair{"-2", "negative"},
                                     {"\u22122", "negative"},
                                     {"2.50", "whole"},
                                     {"2,5", "whole"},
                                     {"3.400", "ambiguous"},
                                     {"3.000", "ambiguous"},
                                     {"3400,000", "ambiguous"},
                                     {"9223372036854775808", "too large"},
                                     {"3.4E+03", "plain number"},
                                     {"3 4", "plain number"},
                                     {"(2)", "plain number"},
                                     {"2 boxes", "plain number"}}) {
    check_refused(with_quantity(text), {"line 2", text, reason});
  }
  check_refused(with_quantity("3,400", ";"), {"ambiguous"});
  check_refused(with_quantity("3,000", "\t"), {"ambiguous"});
}

TEST_CASE("codes that a spreadsheet damaged are refused, and look-alikes are kept") {
  for (const std::string sku :
       {"4.00638E+12", "4,00638E+12", "4e+12", "#N/A", "(null)", "<NULL>", "(blank)", "NaN",
        "6,921,230,000,000", "######", "#SPILL!", "NULL", "\\N"}) {
    check_refused("sku;qty\n" + sku + ";1\n", {"line 2", sku});
  }
  CHECK(stock_of("sku,qty\n12E3,1\n2E-10,1\n1.50,1\nTotal Care,1\n#12,1\n102.638.500,1\n").size() ==
        6);
}

TEST_CASE("a SKU that is no valid id is refused in printable words") {
  check_refused("sku,qty\nA\x1B[2J,1\n", {"A\\x1b[2J", "control"});
  check_refused("sku,qty\n" + std::string(129, 'A') + ",1\n", {"longer"});
}

TEST_CASE("rows that hold no stock are skipped and reported") {
  const StockFile file = read(
      "sku,qty\nLAMP,40\n,7\nKIT,\nSHADE,Not "
      "Stocked\nSET,parent\n\uFEFFSKU,Qty\n0072,0\nTotal:,47\n");
  CHECK(file.stock == lamp_and_bulb);
  CHECK(lines_of(file.skipped) == LineNumbers{3, 4, 5, 6, 7, 9});
  CHECK(file.refused.empty());
}

TEST_CASE("every bad row is reported in one run, at the line where it starts") {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    const std::string text = "sku,qty,note" + end + "A,-1,\"two" + end + "lines\"" + end + end +
                             "B,1," + end + "C,0.5," + end + "B,2,";
    CHECK(lines_of(read(text).refused) == LineNumbers{2, 6, 7});
  }
}

TEST_CASE("duplicates are refused unless they are to be summed") {
  const std::string text = "sku,qty\nLAMP,15\n0072,0\nLAMP,25\n";
  check_refused(text, {"line 4", "LAMP", "line 2", "--sum-duplicates"});
  CHECK(stock_of(text, {.sum_duplicates = true}) == lamp_and_bulb);
  check_refused("sku,qty\nA,9223372036854775807\nA,1\n", {"line 3", "too large"},
                {.sum_duplicates = true});
}

TEST_CASE("skipping an invalid row leaves its whole SKU out") {
  const StockFile file =
      read("sku,qty\nA,1\nLAMP,40\nA,2\nB,-1\nB,5\n0072,0\n", {.skip_invalid = true});
  CHECK(file.stock == lamp_and_bulb);
  CHECK(lines_of(file.skipped) == LineNumbers{4, 5});
  CHECK(file.refused.empty());
}

TEST_CASE("an unquoted delimiter is never misread") {
  check_refused("sku,qty\nLAMP,3,400\n", {"line 2", "LAMP,3,400"});
  check_refused("sku,qty,\nLAMP,3,400\n", {"line 2", "fields"});
  check_refused("sku,price,qty,note\nLAMP,1,299,5,\n", {"line 2", "fields"});
}

TEST_CASE("a stray quote never swallows rows") {
  check_refused("sku,qty,note\nA,1,\"tall\nB,2,\n", {"line 2", "quote"}, {.skip_invalid = true});
  check_refused("sku,qty,note\nA,1,\"tall\nB,2,\"wide\"\n", {"line 2", "quote"});
  check_refused("sku,note,qty\nA,\"tall,1\nB,size 6\",2\n", {"line 2", "line 3", "quote"});
  check_refused("\"sku,qty\nA,1\n", {"line 1", "quote"});
}

TEST_CASE("rows that the header may not describe are refused") {
  check_refused("LAMP,40\nsku,qty\nTORCH,2\n", {"line 1", "above the header"});
  check_refused("sku,qty\n7,1\nqty,sku\n2,8\n", {"line 3", "header"}, {.skip_invalid = true});
}

TEST_CASE("a file with no usable rows is an error") {
  check_refused("", {"empty"});
  check_refused("sku,qty\n", {"no rows"});
  check_refused("sku,qty\nA,-1\n", {"no usable rows", "line 2"}, {.skip_invalid = true});
}

TEST_CASE("an oversized field or row is refused") {
  const std::string longest(max_field_bytes, 'x');
  CHECK(stock_of("sku,qty,note\nA,1,\"" + longest + "\"\n").size() == 1);
  check_refused("sku,qty,note\nA,1,x" + longest + "\n", {"line 2", "1 MiB"});
  check_refused("sku,qty\nA,1" + std::string(20'000, ','), {"line 2", "fields"});
}

TEST_CASE("an oversized file is refused before it is read") {
  struct Huge : std::streambuf {
    std::streamsize showmanyc() override { return max_file_bytes + 1; }
  } huge;
  std::istream input(&huge);
  CHECK_THROWS_WITH(read_stock_file(input, {}), "the file is larger than 256 MiB; split it");
}

TEST_CASE("a duplicate is found among many SKUs, which keep their order") {
  std::string text = "sku,qty\n";
  Stock expected;
  for (int i = 0; i < 5'000; ++i) {
    text += std::to_string(i) + ",1\n";
    expected.push_back({std::to_string(i), i == 7 ? 2 : 1});
  }
  CHECK(stock_of(text + "7,1\n", {.sum_duplicates = true}) == expected);
}

TEST_SUITE_END();

}  // namespace
}  // namespace stockctl
