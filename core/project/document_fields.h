#pragma once

#include "project/project.h"
#include "support/error.h"

// What a `.weftproj` file holds: the fields of each type, by their keys. docs/projects.md describes them. Writing and
// reading (json_archive.h) share these lists. A field that holds its default is left out of the file.

namespace weft::project::stored {

/// A number for each channel. They are one string, so that they take one line.
struct Channels {
  std::vector<float>& values;
};

template <class Archive>
void fields(Archive& archive, TensorCoding& coding) {
  Channels smoothing{coding.smoothing};
  Channels means{coding.means};
  Channels energies{coding.energies};
  archive("limit", coding.limit);
  archive("unsigned", coding.is_unsigned);
  archive("smoothing", smoothing);
  archive("means", means);
  archive("energies", energies);
}

template <class Archive>
void fields(Archive& archive, Quantisation& quantisation) {
  archive("to", quantisation.format);
  archive("block", quantisation.block);
  archive("layers", quantisation.layers);
  archive("links", quantisation.links);
}

template <class Archive>
void fields(Archive& archive, Settings& settings) {
  archive("target", settings.target);
  archive("threads", settings.threads);
  archive("precision", settings.precision);
  archive("dimensions", settings.dimensions);
  archive("shapes", settings.shapes);
  archive("bindings", settings.bindings);
  archive("cut", settings.cut);
  archive("start", settings.start);
  archive("plugins", settings.plugins);
  archive("context", settings.context);
  int64_t sequences = settings.context > 0 ? settings.sequences : 0;
  archive("sequences", sequences);
  if (sequences != 0) settings.sequences = sequences;
  archive("entry", settings.entry);
  archive("quantisation", settings.quantisation);
}

template <class Archive>
void fields(Archive& archive, Pin& pin) {
  archive("kernel", pin.kernel);
  archive("schedule", pin.schedule);
}

template <class Archive>
void fields(Archive& archive, Decisions& decisions) {
  archive("split", decisions.split);
  archive("fuse", decisions.fuse);
  archive("keep_in_float32", decisions.keep_in_float32);
  archive("pins", decisions.pins);
  archive("choices", decisions.choices);
}

template <class Archive>
void fields(Archive& archive, Target& gpu) {
  gpu.backend = Backend::cuda;
  archive("name", gpu.name);
  archive("architecture", gpu.architecture);
  archive("processors", gpu.processors);
  archive("capability", gpu.capability);
  archive("max_threads", gpu.max_threads);
  archive("shared_bytes", gpu.shared_bytes);
  archive("vector_bytes", gpu.vector_bytes);
  archive("vector_registers", gpu.vector_registers);
  archive("l1_bytes", gpu.l1_bytes);
  archive("l2_bytes", gpu.l2_bytes);
  archive("max_cluster", gpu.max_cluster);
}

template <class Archive>
void fields(Archive& archive, Ceilings& ceilings) {
  archive("device", ceilings.device);
  archive("flops_per_second", ceilings.flops_per_second);
  archive("bytes_per_second", ceilings.bytes_per_second);
  archive("cache_bytes", ceilings.cache_bytes);
  archive("cache_bytes_per_second", ceilings.cache_bytes_per_second);
}

template <class Archive>
void fields(Archive& archive, Trial& trial) {
  archive("schedule", trial.schedule);
  archive("outcome", trial.outcome);
  archive("reason", trial.reason);
  archive("us", trial.time.median);
  archive("low_us", trial.time.low);
  archive("high_us", trial.time.high);
  archive("registers", trial.registers);
  archive("shared_bytes", trial.shared_bytes);
  archive("occupancy", trial.occupancy);
  archive("sustained_us", trial.sustained_us);
}

template <class Archive>
void fields(Archive& archive, Comparison& comparison) {
  archive("ratio", comparison.ratio);
  archive("low", comparison.low);
  archive("high", comparison.high);
  archive("other_us", comparison.other_us);
  archive("pairs", comparison.pairs);
  archive("decided", comparison.decided);
}

template <class Archive>
void fields(Archive& archive, ChoiceTrial& trial) {
  archive("kind", trial.kind);
  archive("on", trial.on);
  archive("kept", trial.kept);
  archive("comparison", trial.comparison);
  archive("note", trial.note);
  archive("tensors", trial.tensors);
}

template <class Archive>
void fields(Archive& archive, Span& span) {
  archive("kernel", span.kernel);
  archive("start_us", span.start_us);
  archive("end_us", span.end_us);
}

template <class Archive>
void fields(Archive& archive, Baseline& baseline) {
  archive("name", baseline.name);
  archive("us", baseline.us);
  archive("estimate", baseline.estimate);
  archive("note", baseline.note);
  archive("comparison", baseline.comparison);
}

template <class Archive>
void fields(Archive& archive, KernelResults& results) {
  archive("device", results.device);
  archive("baselines", results.baselines);
  archive("templates", results.templates);
  archive("trials", results.trials);
}

template <class Archive>
void fields(Archive& archive, KernelTime& kernel) {
  archive("name", kernel.name);
  archive("us", kernel.us);
  archive("schedule", kernel.schedule);
  archive("nodes", kernel.nodes);
}

template <class Archive>
void fields(Archive& archive, Run& run) {
  archive("label", run.label);
  archive("device", run.device);
  archive("description", run.description);
  archive("median_us", run.median_us);
  archive("p99_us", run.p99_us);
  archive("memory_bytes", run.memory_bytes);
  archive("baselines", run.baselines);
  archive("kernels", run.kernels);
  archive("fingerprint", run.fingerprint);
  archive("timeline", run.timeline);
  for (const Span& span : run.timeline) {
    if (span.kernel < std::ssize(run.kernels) && span.start_us <= span.end_us) continue;
    fail(ErrorKind::invalid, "timeline: a launch has no kernel, or ends before it starts");
  }
}

template <class Archive>
void fields(Archive& archive, TuningPoint& point) {
  archive("seconds", point.seconds);
  archive("kernel", point.kernel);
  archive("us", point.us);
}

template <class Archive>
void fields(Archive& archive, TuningCurve& curve) {
  archive("device", curve.device);
  archive("seconds", curve.seconds);
  archive("points", curve.points);
}

/// A number that may be infinite or NaN, for which JSON has only strings.
struct Unbounded {
  double& value;
};

template <class Archive>
void fields(Archive& archive, OutputError& output) {
  Unbounded error{output.error};
  Unbounded largest{output.largest};
  archive("name", output.name);
  archive("error", error);
  archive("largest", largest);
  archive("limit", output.limit);
  archive("passed", output.passed);
  archive("note", output.note);
}

template <class Archive>
void fields(Archive& archive, Verification& verification) {
  archive("reference", verification.reference);
  archive("fingerprint", verification.fingerprint);
  archive("outputs", verification.outputs);
}

template <class Archive>
void fields(Archive& archive, Document& document) {
  archive("model", document.model);
  archive("model_hash", document.model_hash);
  archive("settings", document.settings);
  archive("decisions", document.decisions);
  archive("chosen", document.results.chosen);
  archive("choices", document.results.choices);
  archive("gpu", document.results.device);
  archive("ceilings", document.results.ceilings);
  archive("measurements", document.results.kernels);
  archive("runs", document.results.runs);
  archive("tuning", document.results.curve);
  archive("verification", document.results.verification);
}

}  // namespace weft::project::stored
