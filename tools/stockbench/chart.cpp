#include <algorithm>
#include <cmath>
#include <fstream>
#include <stdexcept>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "report.hpp"

namespace stockbench {
namespace {

struct Bar {
  const Scheme* scheme = nullptr;
  double rate = 0;
  bool oversold = false;
};

struct Panel {
  std::string_view load;
  std::string_view title;
  std::vector<Bar> bars{};
};

constexpr int width = 880, plot_left = 300, plot_width = 490;
constexpr int bar_step = 24, panel_head = 40, panel_foot = 30;

std::vector<Panel> read_panels(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read '" + path + "'");
  std::vector<Panel> panels{
      {"1x64", "Taking a unit: sales per second, 64 threads on one SKU"},
      {"orders-1x64", "Durable orders: sales per second, 64 threads on one SKU"}};
  try {
    for (std::string text; std::getline(file, text);) {
      const auto line = nlohmann::json::parse(text);
      if (line.at("type") != "result") continue;
      const auto panel =
          std::ranges::find(panels, line.at("load").get<std::string>(), &Panel::load);
      if (panel == panels.end()) continue;
      panel->bars.push_back({&scheme_named(line.at("scheme").get<std::string>()),
                             line.at("sales_per_second").get<double>(), line.at("oversold") != 0});
    }
  } catch (const nlohmann::json::exception&) {
    throw std::runtime_error("'" + path + "' is not the output of stockbench --json");
  }
  std::erase_if(panels, [](const Panel& panel) { return panel.bars.empty(); });
  if (panels.empty()) {
    throw std::runtime_error("'" + path + "' has no results for 1x64 or orders-1x64");
  }
  for (Panel& panel : panels) std::ranges::sort(panel.bars, std::greater(), &Bar::rate);
  return panels;
}

/// Whole powers of ten. All panels share it, so that their bars can be compared.
struct Scale {
  explicit Scale(const std::vector<Panel>& panels) {
    for (const Panel& panel : panels) {
      low = std::min(low, static_cast<int>(power(panel.bars.back().rate)));
      high = std::max(high, static_cast<int>(power(panel.bars.front().rate)) + 1);
    }
  }

  static double power(double rate) { return std::log10(std::max(rate, 1.0)); }
  [[nodiscard]] double length(double rate) const {
    return (power(rate) - low) / (high - low) * plot_width;
  }

  int low = 2;
  int high = 3;
};

int height(const Panel& panel) {
  return panel_head + static_cast<int>(panel.bars.size()) * bar_step + panel_foot;
}

void print_text(double x, int y, std::string_view attributes, std::string_view text) {
  fmt::print("<text x='{:.0f}' y='{}' {}>{}</text>\n", x, y, attributes, text);
}

void print_panel(const Panel& panel, const Scale& scale, int top) {
  print_text(12, top + 26, "font-size='15' font-weight='bold'",
             fmt::format("{} (log scale)", panel.title));
  const int bottom = top + height(panel) - panel_foot;
  for (int power = scale.low; power <= scale.high; ++power) {
    const double rate = std::pow(10, power);
    const double x = plot_left + scale.length(rate);
    fmt::print("<path d='M{:.0f} {}V{}' stroke='#e4e7eb'/>\n", x, top + panel_head, bottom);
    print_text(x, bottom + 16, "text-anchor='middle' font-size='11' fill='#59636e'", grouped(rate));
  }
  int y = top + panel_head;
  for (const auto& [scheme, rate, oversold] : panel.bars) {
    const char* colour = oversold ? "#cf222e" : scheme->ours ? "#0969da" : "#9aa4af";
    const std::string weight = scheme->ours ? "font-weight='bold'" : "";
    fmt::print("<rect x='{}' y='{}' width='{:.1f}' height='16' fill='{}'/>\n", plot_left, y + 4,
               scale.length(rate), colour);
    print_text(plot_left - 8, y + 16, "text-anchor='end' " + weight, scheme->title);
    print_text(plot_left + scale.length(rate) + 6, y + 16, weight,
               grouped(rate) + (oversold ? " (oversells)" : ""));
    y += bar_step;
  }
}

}  // namespace

void print_chart(const std::string& path) {
  const std::vector<Panel> panels = read_panels(path);
  const Scale scale(panels);
  int total = 0;
  for (const Panel& panel : panels) total += height(panel);
  fmt::print(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='Helvetica, Arial, sans-serif' font-size='13' fill='#1f2328'>\n"
      "<rect width='{0}' height='{1}' fill='white'/>\n",
      width, total);
  int top = 0;
  for (const Panel& panel : panels) {
    print_panel(panel, scale, top);
    top += height(panel);
  }
  fmt::print("</svg>\n");
}

}  // namespace stockbench
