#include "export/manifest.h"

#include <nlohmann/json.hpp>

namespace weft::exporting {
namespace {

using Json = nlohmann::ordered_json;

/// An extent is a number, a dimension's name, or null if it is computed from dimensions or from data.
Json describe(const std::vector<runtime::Port>& ports, const runtime::Plan& plan) {
  Json list = Json::array();
  for (const runtime::Port& port : ports) {
    Json shape = Json::array();
    for (const runtime::ExprId id : port.shape) {
      const runtime::Expression& extent = plan.expressions[id];
      Json& entry = shape.emplace_back();
      if (extent.operation == runtime::Operation::constant) entry = extent.value;
      if (extent.operation == runtime::Operation::symbol && plan.symbols[extent.value].giver == runtime::Giver::caller)
        entry = plan.symbols[extent.value].name;
    }
    list.push_back({{"name", port.name}, {"type", name_of(port.type)}, {"shape", shape}});
  }
  return list;
}

Json describe_dimensions(const runtime::Plan& plan) {
  Json list = Json::array();
  for (size_t i = 0; i < plan.symbols.size() && plan.states.empty(); ++i) {
    if (plan.symbols[i].giver != runtime::Giver::caller) continue;
    Json points = Json::array();
    for (const runtime::Variant& variant : plan.variants) points.push_back(variant.point[i]);
    const runtime::Symbol& symbol = plan.symbols[i];
    list.push_back({{"name", symbol.name}, {"min", symbol.min}, {"max", symbol.max}, {"tuned_at", points}});
  }
  return list;
}

}  // namespace

std::string manifest_text(const std::string& name, const runtime::Plan& plan, const Manifest& manifest) {
  const Json check = {{"ran", manifest.error.has_value()},
                      {"relative_error", manifest.error ? Json(*manifest.error) : Json()},
                      {manifest.error ? "reference" : "reason", manifest.reference}};
  Json json = {{"version", 1},
               {"name", name},
               {"model_hash", manifest.model_hash},
               {"data_hash", manifest.data_hash.empty() ? Json() : Json(manifest.data_hash)},
               {"device", plan.device},
               {"architecture", plan.architecture},
               {"options", manifest.options},
               {"dimensions", describe_dimensions(plan)},
               {"inputs", describe(plan.inputs, plan)},
               {"outputs", describe(plan.outputs, plan)},
               {"kernels", plan.kernels.size()},
               {"weight_bytes", plan.weight_bytes},
               {"arena_bytes", plan.arena_bytes},
               {"check", check}};
  if (const runtime::Generation& limits = plan.generation; limits.context > 0) {
    int64_t token_bytes = 0;
    for (const runtime::State& state : plan.states) token_bytes += state.of_source ? 0 : state.token_bytes;
    json["decoder"] = {{"context", limits.context},
                       {"sequences", limits.sequences},
                       {"vocabulary", limits.vocabulary},
                       {"cache_bytes_per_token", token_bytes}};
  }
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft::exporting
