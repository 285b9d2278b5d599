#include "json.h"

#include <nlohmann/json.hpp>

#include "compiler/choice_meanings.h"
#include "report/quantisation_tables.h"
#include "tuner/kernel_status.h"

namespace weft::cli {
namespace {

using Json = nlohmann::ordered_json;
using project::Compilation;
using project::Document;
using project::KernelId;

std::string text(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace); }

Json nullable(const std::optional<double>& value) { return value ? Json(*value) : Json(); }
Json nullable(const std::optional<project::Timing>& time) { return time ? Json(time->median) : Json(); }

Json array_of(const auto& items, const auto& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json port_json(const project::PortSummary& port) {
  const auto extent = [](const onnx::Dimension& dimension) {
    return dimension.size ? Json(*dimension.size) : Json(dimension.name);
  };
  return {{"name", port.name}, {"type", port.type}, {"shape", port.shape ? array_of(*port.shape, extent) : Json()}};
}

Json nullable(const std::optional<project::Comparison>& comparison) {
  if (!comparison) return {};
  return {{"ratio", comparison->ratio},       {"low", comparison->low},
          {"high", comparison->high},         {"verdict", name_of(comparison->verdict())},
          {"decided", comparison->decided},   {"us", comparison->us()},
          {"other_us", comparison->other_us}, {"pairs", comparison->pairs}};
}

Json baseline_json(const project::Baseline& baseline) {
  Json json = {
      {"name", baseline.name}, {"us", nullable(baseline.us)}, {"estimate", baseline.estimate}, {"note", baseline.note}};
  if (baseline.comparison) json["comparison"] = nullable(baseline.comparison);
  return json;
}

Json trial_json(const project::Trial& trial) {
  const bool measured = trial.outcome == project::Outcome::measured;
  return {{"schedule", to_string(trial.schedule)},
          {"outcome", name_of(trial.outcome)},
          {"us", measured ? Json(trial.time.median) : Json()},
          {"sustained_us", trial.sustained_us > 0 ? Json(trial.sustained_us) : Json()},
          {"registers", trial.registers},
          {"shared_bytes", trial.shared_bytes},
          {"occupancy", trial.occupancy},
          {"reason", trial.reason}};
}

Json kernel_summary(const Compilation& compilation, const Document& document, KernelId id) {
  const project::ModelKernel& kernel = compilation.kernels[id];
  const project::Choice choice = choice_of(compilation, document, id);
  const project::Coverage coverage = coverage_of(compilation, document, id);
  return {{"name", kernel.name},
          {"key", kernel.key},
          {"problem", problem_text(kernel)},
          {"count", kernel.groups.size()},
          {"flops", kernel.flops},
          {"bytes", kernel.bytes},
          {"schedule", to_string(choice.schedule)},
          {"choice", name_of(choice.basis)},
          {"choice_text", basis_text(compilation, document, id)},
          {"legal_schedules", coverage.legal},
          {"tried_schedules", coverage.tried},
          {"us", nullable(choice.time)},
          {"untuned_us", nullable(choice.untuned_time)}};
}

Json kernel_summaries(const Compilation& compilation, const Document& document) {
  Json kernels = Json::array();
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    kernels.push_back(kernel_summary(compilation, document, id));
  }
  return kernels;
}

Json verification_json(const project::Verification& verification) {
  const auto output_json = [](const project::OutputError& output) -> Json {
    return {{"name", output.name},     {"error", output.error},
            {"limit", output.limit},   {"largest_difference", output.largest},
            {"passed", output.passed}, {"note", output.note}};
  };
  return {{"passed", verification.passed()},
          {"error", verification.error()},
          {"reference", verification.reference},
          {"outputs", array_of(verification.outputs, output_json)}};
}

Json choice_trial_json(const project::ChoiceTrial& trial) {
  return {{"kind", trial.kind},
          {"on", trial.on},
          {"tensors", trial.tensors},
          {"kept", trial.kept},
          {"comparison", nullable(trial.comparison)},
          {"note", trial.note}};
}

}  // namespace

std::string inspect_json(const project::Import& import) {
  const project::ModelSummary summary = summarize(import);
  const std::vector<onnx::Node>& nodes = import.model->onnx.graph.nodes;
  const auto dimension_json = [](const onnx::BoundDimension& dimension) -> Json {
    return {{"name", dimension.name},
            {"min", dimension.extent.min},
            {"max", dimension.extent.max},
            {"assumed", dimension.assumed}};
  };
  const auto unsupported_json = [&](const onnx::Unsupported& item) -> Json {
    if (item.node < 0) return {{"node", nullptr}, {"type", nullptr}, {"reason", item.reason}, {"fault", item.fault}};
    return {{"node", nodes[item.node].name},
            {"type", qualified_type(nodes[item.node])},
            {"reason", item.reason},
            {"fault", item.fault}};
  };
  return text({{"model", import.model->source().path},
               {"producer", import.model->onnx.producer},
               {"opsets", import.model->onnx.opsets},
               {"inputs", array_of(summary.inputs, port_json)},
               {"outputs", array_of(summary.outputs, port_json)},
               {"dimensions", array_of(import.onnx.dimensions, dimension_json)},
               {"nodes", nodes.size()},
               {"operators", summary.operators},
               {"parameters", summary.parameters},
               {"weight_bytes", summary.weight_bytes},
               {"flops", summary.flops},
               {"unsupported", array_of(import.onnx.unsupported, unsupported_json)},
               {"suggested_cut", import.onnx.suggested_cut}});
}

std::string explain_json(const Compilation& compilation, const Document& document) {
  const graph::Graph& graph = compilation.graph;
  Json groups = Json::array();
  for (fusion::GroupId id = 0; id < std::ssize(compilation.kernel_of); ++id) {
    const fusion::Group& group = compilation.partition.groups[id];
    groups.push_back({{"name", compilation.kernels[compilation.kernel_of[id]].name},
                      {"nodes", node_names(compilation, id)},
                      {"tensors", array_of(group.members, [&](const fusion::Member& member) {
                         return graph[graph.operators[member.op].output].name;
                       })}});
  }
  const auto boundary_json = [&](const fusion::Boundary& boundary) -> Json {
    return {{"tensor", graph[boundary.tensor].name},
            {"reason", boundary.reason},
            {"forcible", boundary.forcible},
            {"writers", boundary.writers},
            {"readers", boundary.readers}};
  };
  const auto change_json = [&](const graph::Change& change) -> Json {
    const auto name = [&](graph::NodeId node) { return compilation.import->model->onnx.graph.nodes[node].name; };
    return {{"pass", change.pass}, {"description", change.description}, {"nodes", array_of(change.nodes, name)}};
  };
  const auto family_json = [](const project::ChoiceFamily& family) -> Json {
    return {{"kind", family.kind},
            {"on", family.on},
            {"meaning", compiler::meaning_of_choice(family.kind, family.on)},
            {"tensors", family.tensors},
            {"groups", family.groups}};
  };
  return text({{"device", project::device_label(compilation.target)},
               {"library_key", project::library_key(compilation, document)},
               {"groups", groups},
               {"boundaries", array_of(compilation.partition.boundaries, boundary_json)},
               {"kernels", kernel_summaries(compilation, document)},
               {"choice_points", array_of(choice_families(compilation), family_json)},
               {"choice_trials", array_of(choice_trials_of(compilation, document), choice_trial_json)},
               {"changes", array_of(graph.history, change_json)}});
}

std::string kernel_json(const Compilation& compilation, const Document& document, KernelId kernel,
                        const project::Schedule& schedule, const std::string& listing) {
  const project::CandidateView view = view_candidate(compilation, kernel, schedule);
  Json json = kernel_summary(compilation, document, kernel);
  json["candidates"] = array_of(trials_of(compilation, document, kernel), trial_json);
  json["shown"] = {{"schedule", to_string(schedule)},
                   {"launch", view.launch},
                   {"script", view.script},
                   {"ir", view.ir},
                   {"source", view.source}};
  if (!listing.empty()) json["shown"]["listing"] = listing;
  const advice::KernelPage page = advice::kernel_page(compilation, document, kernel, schedule);
  json["shown"]["bound_by"] = page.limit.empty() ? Json() : Json(page.limit);
  json["shown"]["parameters"] = array_of(page.parameters, [](const advice::ScheduleParameter& parameter) -> Json {
    return {{"name", parameter.name},
            {"value", parameter.value},
            {"legal", parameter.legal},
            {"meaning", parameter.meaning}};
  });
  return text(json);
}

std::string tensor_json(const project::TensorValues& tensor) {
  const project::Statistics& of = tensor.statistics;
  const auto if_finite = [&](double value) { return of.histogram.empty() ? Json() : Json(value); };
  return text({{"name", tensor.name},
               {"type", name_of(tensor.values.type())},
               {"shape", tensor.values.shape()},
               {"origin", tensor.origin},
               {"min", if_finite(of.least)},
               {"max", if_finite(of.most)},
               {"mean", if_finite(of.mean)},
               {"deviation", if_finite(of.deviation)},
               {"zeros", of.zeros},
               {"nans", of.nans},
               {"infinities", of.infinities},
               {"histogram", {{"low", of.low}, {"width", of.width}, {"counts", of.histogram}}}});
}

std::string memory_json(const project::MemoryUse& use) {
  const auto tensor_json = [](const project::HeldTensor& tensor) -> Json {
    return {{"name", tensor.name},
            {"type", tensor.type},
            {"bytes", tensor.bytes},
            {"first", tensor.first},
            {"last", tensor.last}};
  };
  return text({{"weight_bytes", use.weights},
               {"state_bytes", use.state},
               {"arena_bytes", use.arena},
               {"growing_bytes", use.growing},
               {"port_bytes", use.ports},
               {"alive_bytes", use.alive},
               {"peak", use.peak() < 0 ? Json() : Json(use.peak())},
               {"tensors", array_of(use.tensors, tensor_json)}});
}

std::string diff_json(const project::ModelDifferences& differences) {
  const auto difference_json = [](const project::Difference& difference) -> Json {
    return {{"change", name_of(difference.kind)},
            {"type", difference.type},
            {"name", difference.name},
            {"details", difference.details}};
  };
  return text({{"same", differences.same}, {"differences", array_of(differences.differences, difference_json)}});
}

std::string reduce_json(const project::Reduction& reduction) {
  return text({{"nodes_before", reduction.nodes_before},
               {"nodes", reduction.nodes},
               {"trials", reduction.trials},
               {"verification", verification_json(reduction.verification)},
               {"files", reduction.files}});
}

std::string generated_json(const project::Generated& generated) {
  return text({{"text", generated.text},
               {"tokens", generated.tokens},
               {"prompt_tokens", generated.prompt_tokens},
               {"ending", generated.ending},
               {"first_token_us", generated.first_token_us},
               {"tokens_per_second", nullable(generated.tokens_per_second)}});
}

std::string files_json(const std::vector<std::string>& files) { return text({{"files", files}}); }

std::string verify_json(const Compilation& compilation, const project::Verification& verification,
                        const std::optional<project::AccuracyTrace>& trace) {
  Json json = verification_json(verification);
  if (!trace) return text(json);
  json["trace"] = array_of(trace->tensors, [&](const project::TensorAccuracy& tensor) -> Json {
    return {{"kernel", compilation.kernels[compilation.kernel_of[tensor.group]].name},
            {"tensor", tensor.tensor},
            {"error", tensor.error},
            {"magnitude", tensor.magnitude},
            {"overflows", tensor.overflows}};
  });
  json["first_divergence"] = trace->first_divergence ? Json(*trace->first_divergence) : Json();
  json["remedy"] = trace->remedy
                       ? Json{{"keep_fp32", trace->remedy->tensors}, {"mends_outputs", trace->remedy->mends_outputs}}
                       : Json();
  return text(json);
}

std::string tune_json(const Compilation& compilation, const Document& document, const project::Tuning& tuning) {
  const project::Totals totals = totals_of(compilation, document);
  return text({{"device", project::device_label(compilation.target)},
               {"seconds", tuning.seconds},
               {"candidates", tuning.candidates},
               {"cancelled", tuning.cancelled},
               {"faults", tuning.faults},
               {"total_us", nullable(totals.us)},
               {"untuned_total_us", nullable(totals.untuned_us)},
               {"choice_trials", array_of(choice_trials_of(compilation, document), choice_trial_json)},
               {"kernels", kernel_summaries(compilation, document)}});
}

std::string bench_json(const Compilation& compilation, const Document& document, const project::Run& run,
                       const BenchExtras& extras) {
  Json kernels = Json::array();
  for (size_t group = 0; group < run.kernels.size(); ++group) {
    const project::KernelTime& time = run.kernels[group];
    const KernelId id = compilation.kernel_of[group];
    const project::ModelKernel& kernel = compilation.kernels[id];
    kernels.push_back({{"name", time.name},
                       {"us", time.us},
                       {"problem", problem_text(kernel)},
                       {"schedule", time.schedule},
                       {"flops", kernel.flops},
                       {"bytes", kernel.bytes},
                       {"nodes", time.nodes},
                       {"baselines", array_of(baselines_of(compilation, document, id), baseline_json)}});
  }
  const std::optional<project::Ceilings>& ceilings = document.results.ceilings;
  Json json = {{"device", run.device},
               {"latency_us", {{"median", run.median_us}, {"p99", run.p99_us}}},
               {"memory_bytes", run.memory_bytes},
               {"baselines", array_of(run.baselines, baseline_json)},
               {"kernels", kernels}};
  if (ceilings && ceilings->device == run.device) {
    json["ceilings"] = {{"flops_per_second", ceilings->flops_per_second},
                        {"bytes_per_second", ceilings->bytes_per_second},
                        {"cache_bytes", ceilings->cache_bytes},
                        {"cache_bytes_per_second", ceilings->cache_bytes_per_second}};
  }
  if (extras.comparison) json["comparison"] = nullable(extras.comparison);
  for (const auto& [batch, context, us, floor_us] : extras.steps) {
    json["steps"].push_back({{"batch", batch}, {"context", context}, {"us", us}, {"floor_us", floor_us}});
  }
  for (const project::SweepPoint& point : extras.sweep) {
    json["sweep"].push_back({{"dimension", extras.dimension},
                             {"size", point.size},
                             {"us", point.us},
                             {"per_second", point.throughput()},
                             {"tuned", point.tuned},
                             {"onnx_runtime", point.onnx_runtime ? baseline_json(*point.onnx_runtime) : Json()}});
  }
  return text(json);
}

std::string advise_json(const advice::Advice& found, const advice::Attempts& attempts) {
  const auto finding_json = [](const advice::Finding& finding) -> Json {
    return {{"kind", finding.kind},
            {"title", finding.title},
            {"why", finding.why},
            {"kernels", finding.kernels},
            {"stake_us", finding.stake_us},
            {"gain", nullable(finding.gain)},
            {"can_try", finding.change.exists()}};
  };
  const auto attempt_json = [](const advice::Attempt& attempt) -> Json {
    return {{"title", attempt.title},
            {"kept", attempt.kept},
            {"comparison", nullable(attempt.comparison)},
            {"note", attempt.note}};
  };
  const project::Run& run = found.results.runs.back();
  return text({{"device", run.device},
               {"latency_us", {{"median", run.median_us}, {"p99", run.p99_us}}},
               {"findings", array_of(found.findings, finding_json)},
               {"attempts", array_of(attempts.each, attempt_json)},
               {"comparison", nullable(attempts.overall)}});
}

std::string quantise_json(const quantise::Outcome& outcome, const std::vector<std::string>& files) {
  const auto layer_json = [&](const quantise::LayerReport& layer) {
    const project::TensorCoding& coding = outcome.calibrated.layers.at(layer.tensor);
    return Json{{"tensor", layer.tensor},
                {"nodes", layer.nodes},
                {"type", report::layer_type(layer, outcome.chosen.get())},
                {"weights", layer.weights},
                {"limit", coding.limit > 0 ? Json(coding.limit) : Json()},
                {"smoothed", !coding.smoothing.empty()},
                {"error", layer.estimated ? Json() : nullable(layer.error)},
                {"estimated_error", layer.estimated ? nullable(layer.error) : Json()},
                {"saved_us", nullable(layer.saved_us)}};
  };
  const auto mix_json = [](const quantise::Mix& mix) {
    return Json{{"layers", mix.layers}, {"error", mix.error}, {"estimated_us", nullable(mix.estimated_us)}};
  };
  const quantise::Assessment result = outcome.assessment.value_or(quantise::Assessment());
  const auto measured = [&](const auto& value) { return outcome.assessment ? Json(value) : Json(); };
  return text({{"passed", outcome.chosen != nullptr},
               {"to", name_of(outcome.chosen ? outcome.chosen->format : outcome.calibrated.format)},
               {"files", files},
               {"verdict", outcome.verdict},
               {"error", measured(result.error)},
               {"measured_on", result.measured_on},
               {"agreement", nullable(result.agreement)},
               {"calibration_samples", outcome.calibration_samples},
               {"held_out_samples", result.held_out ? result.samples : 0},
               {"bytes", measured(result.bytes)},
               {"float_bytes", measured(result.float_bytes)},
               {"comparison", nullable(result.comparison)},
               {"layers", array_of(outcome.layers, layer_json)},
               {"front", array_of(outcome.front, mix_json)}});
}

std::string preview_json(const project::ExportPreview& preview) {
  const auto fact_json = [](const project::ExportPreview::Fact& fact) -> Json {
    return {{"name", fact.name}, {"value", fact.value}, {"warning", fact.warning}};
  };
  return text({{"preview", array_of(preview.facts, fact_json)}});
}

std::string cached_library_json(const project::CachedLibrary& library) {
  return text({{"folder", library.folder}, {"name", library.name}, {"built", library.built}});
}

std::string export_json(const project::Export& result) {
  const auto target_json = [](const exporting::TargetRecord& each) -> Json {
    return {{"target", each.target}, {"weights", each.weights}, {"error", nullable(each.error)}};
  };
  return text({{"folder", result.folder},
               {"name", result.name},
               {"files", result.files},
               {"bytes", result.bytes},
               {"check", result.check ? verification_json(*result.check) : Json()},
               {"note", result.note},
               {"targets", array_of(result.targets, target_json)}});
}

std::string check_json(const project::PluginCheck& check) {
  const auto entry = [](const project::KernelCheck& kernel) -> Json {
    return {{"name", kernel.kernel},
            {"problems", kernel.problems},
            {"candidates", kernel.candidates},
            {"error", kernel.error},
            {"fault", kernel.fault.empty() ? Json() : Json(kernel.fault)}};
  };
  return text(
      {{"passed", check.passed()}, {"operators", check.operators}, {"kernels", array_of(check.kernels, entry)}});
}

std::string compare_json(const project::Run& before, const project::Run& after) {
  const auto run_json = [](const project::Run& run) -> Json {
    return {
        {"label", run.label}, {"device", run.device}, {"description", run.description}, {"median_us", run.median_us}};
  };
  const auto match_json = [&](const project::MatchedKernels& match) -> Json {
    return {{"before", array_of(match.before, [&](size_t i) { return before.kernels[i].name; })},
            {"after", array_of(match.after, [&](size_t i) { return after.kernels[i].name; })},
            {"before_us", match.before_us},
            {"after_us", match.after_us}};
  };
  return text({{"before", run_json(before)},
               {"after", run_json(after)},
               {"kernels", array_of(project::compare_runs(before, after), match_json)}});
}

}  // namespace weft::cli
