#include "report/quantisation_tables.h"

#include <fmt/format.h>

namespace weft::report {
namespace {

Cell cell_of(const std::optional<double>& value) { return value ? Cell(*value) : Cell(); }

}  // namespace

std::string layer_name(const quantise::LayerReport& layer) {
  return layer.nodes.size() == 1 ? layer.nodes[0]
                                 : fmt::format("{} and {} more", layer.nodes[0], layer.nodes.size() - 1);
}

std::string layer_type(const quantise::LayerReport& layer, const Quantisation* chosen) {
  if (chosen == nullptr || !chosen->layers.contains(layer.tensor)) return "float";
  return std::string(name_of(layer.kind == "table" ? CodeFormat::int8 : chosen->format));
}

Table layer_table(const quantise::Outcome& outcome, const Quantisation* chosen) {
  Table table{"layers",
              "Layers",
              {{"Layer"},
               {"Type"},
               {"Error alone", Unit::error},
               {"Estimated error", Unit::error},
               {"Time saved", Unit::microseconds},
               {"Weights", Unit::count},
               {"Smoothed"}}};
  for (const quantise::LayerReport& layer : outcome.layers) {
    const bool smoothed = !outcome.calibrated.layers.at(layer.tensor).smoothing.empty();
    table.rows.push_back({layer_name(layer), layer_type(layer, chosen), layer.estimated ? Cell() : cell_of(layer.error),
                          layer.estimated ? cell_of(layer.error) : Cell(), cell_of(layer.saved_us),
                          static_cast<double>(layer.weights), smoothed ? Cell("yes") : Cell()});
  }
  return table;
}

Table front_table(const quantise::Outcome& outcome) {
  Table table{"front",
              "Mixes",
              {{"Layers quantised", Unit::count}, {"Error", Unit::error}, {"Estimated latency", Unit::microseconds}}};
  for (const quantise::Mix& mix : outcome.front) {
    table.rows.push_back({static_cast<double>(mix.layers.size()), mix.error, cell_of(mix.estimated_us)});
  }
  return table;
}

}  // namespace weft::report
