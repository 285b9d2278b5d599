#include "project/preview.h"

#include <fmt/format.h>

#include "compiler/decisions.h"
#include "decoder/decoder.h"
#include "project/project.h"
#include "support/units.h"
#include "tuner/client/trial.h"

namespace weft::project {
namespace {

using Fact = ExportPreview::Fact;

Fact shapes_of(const Compilation& compilation) {
  if (const auto& decoder = compilation.import->decoder) {
    const runtime::Generation& limits = decoder->generation;
    return {"Shapes",
            fmt::format("prompts and steps for up to {} of {} tokens",
                        limits.sequences == 1 ? "one sequence" : fmt::format("{} sequences", limits.sequences),
                        limits.context)};
  }
  std::vector<std::string> all;
  std::vector<std::string> guessed;
  for (const onnx::BoundDimension& dimension : compilation.import->onnx.dimensions) {
    all.push_back(dimension.name + "=" + compiler::to_string(dimension.extent));
    if (dimension.assumed) guessed.push_back(all.back());
  }
  Fact fact{"Shapes", all.empty() ? "fixed by the model" : fmt::format("{}", fmt::join(all, ", "))};
  if (!guessed.empty()) {
    fact.warning = fmt::format(
        "Weft guessed {}, and the library will refuse any other size. Give the sizes, or the ranges, that you serve.",
        fmt::join(guessed, ", "));
  }
  return fact;
}

Fact precision_of(const Compilation& compilation, const Document& document) {
  const Decisions& decisions = document.decisions;
  const bool own = compilation.precision == passes::Precision::model;
  Fact fact{"Precision", std::string(own ? "the model's own types" : compiler::name_of(compilation.precision))};
  if (can_keep_in_float32(compilation) && !decisions.keep_in_float32.empty()) {
    fact.value += fmt::format(", with {} of its tensors kept in float32", decisions.keep_in_float32.size());
  }
  if (const auto& quantisation = document.settings.quantisation) {
    fact.value += fmt::format("; {} of its layers quantised to {}", quantisation->layers.size(),
                              compiler::name_of(quantisation->format));
  }
  return fact;
}

Fact kernels_of(const Compilation& compilation, const Document& document) {
  int64_t untuned = 0;
  int64_t pinned = 0;
  int64_t single = 0;
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const Basis basis = choice_of(compilation, document, id).basis;
    untuned += basis == Basis::untuned && has_alternatives(compilation.kernels[id]) ? 1 : 0;
    single += basis != Basis::pinned && !has_alternatives(compilation.kernels[id]) ? 1 : 0;
    pinned += basis == Basis::pinned ? 1 : 0;
  }
  const size_t count = compilation.kernels.size();
  Fact fact{"Kernels", fmt::format("{}, of which {} untuned and {} pinned", count, untuned, pinned)};
  if (single > 0) fact.value += fmt::format("; {} with nothing to tune", single);
  if (untuned > 0)
    fact.warning = fmt::format("Untuned kernels: {} of {}. Tuning may make them faster.", untuned, count);
  return fact;
}

}  // namespace

ExportPreview preview_export(const Compilation& compilation, const Document& document) {
  const Target& target = compilation.target;
  double weights = 0;
  for (const KernelId id : compilation.kernel_of) {
    weights += static_cast<double>(client::weight_bytes(compilation.kernels[id].workload));
  }
  Fact error{"Error", "not verified yet; the export checks it"};
  if (const std::optional<Verification> check = verification_of(compilation, document)) {
    error.value = fmt::format("{} against {}", format_value(check->error(), Unit::error), check->reference);
    if (!check->passed()) error.warning = "The model failed its last verification.";
  }
  const Run* run = current_run(compilation, document);
  return {{{"Target", fmt::format("{} ({})", device_label(target), target.architecture)},
           shapes_of(compilation),
           precision_of(compilation, document),
           kernels_of(compilation, document),
           {"Weights", "about " + format_value(weights, Unit::bytes) + ", before packing"},
           error,
           {"Latency", run ? format_value(run->median_us, Unit::microseconds) : "not measured"}}};
}

}  // namespace weft::project
