#include "export/manifest.h"

#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/file.h"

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

Json describe_check(const std::optional<double>& error, const std::string& reference) {
  return {{"ran", error.has_value()},
          {"relative_error", error ? Json(*error) : Json()},
          {error ? "reference" : "reason", reference}};
}

Json describe_targets(const std::vector<TargetRecord>& targets) {
  Json list = Json::array();
  for (const TargetRecord& each : targets) {
    list.push_back({{"target", each.target},
                    {"weights", each.weights},
                    {"plan_hash", each.plan_hash},
                    {"weights_checksum", fmt::format("{:016x}", each.weights_checksum)},
                    {"check", describe_check(each.error, each.reference)}});
  }
  return list;
}

}  // namespace

std::string manifest_text(const std::string& name, const runtime::Plan& plan, const Manifest& manifest) {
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
               {"check", describe_check(manifest.error, manifest.reference)},
               {"targets", describe_targets(manifest.targets)}};
  if (const runtime::Generation& limits = plan.generation; limits.context > 0) {
    int64_t token_bytes = 0;
    for (const runtime::State& state : plan.states) token_bytes += state.of_source ? 0 : state.token_bytes;
    json["decoder"] = {{"context", limits.context},
                       {"sequences", limits.sequences},
                       {"vocabulary", limits.vocabulary},
                       {"cache_bytes_per_token", token_bytes}};
    if (!limits.source_shape.empty()) {
      json["decoder"]["source"] = {{"type", name_of(limits.source_type)}, {"shape", limits.source_shape}};
    }
  }
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

EarlierExport open_export(const std::string& folder, const std::string& name) {
  const std::string path = join_path(folder, name + ".json");
  if (!exists(path)) fail(ErrorKind::invalid, "{} has no library called {}; --name gives its name", folder, name);
  EarlierExport earlier{read_file(join_path(folder, "lib" + name + ".so"))};
  try {
    const Json manifest = Json::parse(read_file(path));
    for (const Json& each : manifest.value("targets", Json::array())) {
      earlier.targets.push_back(
          {.target = each.at("target"),
           .plan_hash = each.at("plan_hash"),
           .weights_checksum = std::stoull(each.at("weights_checksum").get<std::string>(), nullptr, 16)});
    }
  } catch (const std::exception& error) {
    fail(ErrorKind::invalid, "the manifest {} is damaged: {}", path, error.what());
  }
  if (earlier.targets.empty()) {
    fail(ErrorKind::invalid, "the library {} is from an earlier Weft, and takes no new weights: export it anew", name);
  }
  return earlier;
}

}  // namespace weft::exporting
