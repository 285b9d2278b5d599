#include "project/export.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "compiler/candidates.h"
#include "compiler/points.h"
#include "export/package.h"
#include "measure/check_data.h"
#include "measure/generation.h"
#include "measure/parts.h"
#include "project/index_inputs.h"
#include "project/project.h"
#include "support/file.h"
#include "support/hash.h"
#include "tuner/client/trial.h"
#include "tuner/packing.h"

namespace weft::project {
namespace {

/// With a variant for each point of the ranges.
plan::Build build_all_points(Session& session, const Compilation& compilation, const Document& document,
                             const Progress& progress) {
  if (compilation.import->decoder) return build_entries(session, compilation, document, progress);
  const std::vector<CompilationPtr> others = other_points(compilation, document.settings, document.decisions, progress);
  if (others.empty()) return build_model(compilation, document, progress);
  std::vector<TunedPoint> points = {{&compilation, document}};
  for (const CompilationPtr& other : others) {
    points.push_back({other.get(), document});
    points.back().document.results = session.recall(*other, document, progress);
  }
  share_packing(points);
  std::vector<plan::Build> builds;
  for (const TunedPoint& point : points) builds.push_back(build_model(*point.compilation, point.document, progress));
  return plan::merge(builds);
}

exporting::Manifest manifest_of(const Compilation& compilation, const Export& result) {
  const ModelFile& model = *compilation.import->model;
  exporting::Manifest manifest{.model_hash = model.hash, .reference = result.note};
  Hasher data;
  for (const std::string& file : model.onnx.data_files) data.add(map_file(file).bytes());
  if (!model.onnx.data_files.empty()) manifest.data_hash = data.digest();
  manifest.options = {{"precision", std::string(name_of(compilation.precision))},
                      {"architecture", compilation.target.architecture}};
  for (const onnx::BoundDimension& dimension : compilation.import->onnx.dimensions) {
    manifest.options["dim " + dimension.name] = to_string(dimension.extent);
  }
  if (!compilation.import->decoder) {
    for (const auto& [input, rows] : rows_by_index_input(model.onnx, compilation.import->onnx)) {
      manifest.options["rows " + input] = std::to_string(rows);
    }
  }
  manifest.targets = result.targets;
  if (result.check) {
    manifest.error = result.check->error();
    manifest.reference = result.check->reference;
  }
  return manifest;
}

void require_passed(const Verification& check, const Data& data) {
  for (const OutputError& output : check.outputs) {
    if (output.passed) continue;
    std::string cause = output.note;
    if (cause.empty() || (output.limit > 0 && std::isfinite(output.error))) {
      cause = fmt::format("its error is {:.1e}, and the limit is {:.1e}{}{}", output.error, output.limit,
                          cause.empty() ? "" : "; ", cause);
    }
    const bool needs_data = data.random && cause.find("--tolerance") == std::string::npos;
    fail(ErrorKind::failed, "nothing was exported, since the library's output '{}' differs from {}: {}{}", output.name,
         check.reference, cause, needs_data ? ". The inputs were random; give real ones with --data" : "");
  }
}

/// A plan names each kernel by a hash of its text, so an equal plan has the same kernels and the same places for
/// weights.
void require_same_plan(const runtime::Plan& plan, const exporting::TargetRecord& earlier) {
  if (earlier.target != plan.device + ":" + plan.architecture) {
    fail(ErrorKind::invalid, "the library is for {}, and new weights need the same --target options", earlier.target);
  }
  if (digest(runtime::serialize(plan)) == earlier.plan_hash) return;
  fail(ErrorKind::invalid,
       "these weights need other kernels than the library has for {}, so export it anew. The graph, the options, the "
       "schedules or Weft have changed, or a value that is compiled in: a scalar, or which weights are equal",
       earlier.target);
}

std::string name_for(const Compilation& compilation, const ExportOptions& options) {
  return options.name.empty() ? exporting::library_name(file_stem(compilation.import->model->path)) : options.name;
}

/// As `--target` spells it.
std::string architecture_of(const Target& target) { return target.architecture + (target.vnni != 0 ? "vnni" : ""); }

/// A GPU before a CPU, and of each kind the most capable first.
bool is_preferred(const ExportTarget& left, const ExportTarget& right) {
  const auto rank = [](const Target& target) {
    return std::tuple(target.is_gpu(), target.is_gpu() ? target.capability : target.vector_bytes,
                      architecture_of(target));  // An extension's name continues that of its base.
  };
  return rank(left.compilation->target) > rank(right.compilation->target);
}

std::vector<ExportTarget> in_order(std::vector<ExportTarget> targets) {
  std::ranges::stable_sort(targets, is_preferred);
  std::set<std::string> seen;
  for (const ExportTarget& each : targets) {
    const Target& target = each.compilation->target;
    if (target.backend == Backend::sim) {
      fail(ErrorKind::invalid, "the simulator's kernels cannot be exported: choose the target cpu or cuda");
    }
    if (!seen.insert(architecture_of(target)).second) {
      fail(ErrorKind::invalid, "two of the targets are {}", architecture_of(target));
    }
  }
  return targets;
}

/// An export of one model, for each of its targets in turn.
class Exporter {
 public:
  Exporter(Session& session, const Compilation& first, const ExportOptions& options, const Progress& progress)
      : session_(session),
        model_(*first.import->model),
        options_(options),
        progress_(progress),
        result_{options.folder, name_for(first, options)},
        data_(for_check(options.data ? *options.data : random_data(*first.import), first)),
        package_(result_.folder, result_.name) {}

  Export build(const std::vector<ExportTarget>& targets) && {
    std::vector<Packed> all;
    std::string library;
    for (const ExportTarget& target : targets) {
      Packed& packed = all.emplace_back(pack(target));
      if (all.size() > 1 && all.end()[-2].build.plan.architecture == packed.build.plan.architecture) {
        fail(ErrorKind::invalid, "no kernel of this model uses VNNI, so the target cpu:avx512 is enough");
      }
      if (targets.size() > 1) packed.weights_path = package_.set_weights_apart(packed.build.plan.architecture);
      library = packed.worker->link(packed.build, packed.source, progress_);
      record(packed, check(packed, library));
    }
    if (all.size() > 1) library = link_together(all);
    return commit(library, *targets[0].compilation);
  }

  Export repack(const std::vector<ExportTarget>& targets) && {
    const exporting::EarlierExport earlier = exporting::open_export(result_.folder, result_.name);
    if (earlier.targets.size() != targets.size()) {
      fail(ErrorKind::invalid, "the library has {} targets, and new weights need the same --target options",
           earlier.targets.size());
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      Packed packed = pack(targets[i], &earlier.targets[i]);
      if (targets.size() > 1) packed.weights_path = package_.set_weights_apart(packed.build.plan.architecture);
      record(packed, result_.check ? Trial{.note = "not run: the library chooses another target here"}
                                   : check(packed, earlier.library));
    }
    return commit(earlier.library, *targets[0].compilation);
  }

 private:
  struct Packed {
    ExportTarget target;
    client::Worker* worker = nullptr;
    plan::Build build;
    exporting::LibrarySource source;
    std::string weights_path;
  };
  struct Trial {
    std::optional<Verification> check;
    std::string note;
  };

  Packed pack(const ExportTarget& target, const exporting::TargetRecord* replaced = nullptr) {
    Packed packed{target, &session_.parts().compiler_for(target.compilation->target, progress_),
                  build_all_points(session_, *target.compilation, *target.document, progress_)};
    if (replaced != nullptr) require_same_plan(packed.build.plan, *replaced);
    if (replaced == nullptr) compile_ahead(packed);
    const auto report = [&](double fraction) {
      progress_.checkpoint();
      progress_.report("Packing weights", fraction);
    };
    packed.source = package_.write_sources(packed.build, report,
                                           replaced ? std::optional(replaced->weights_checksum) : std::nullopt);
    packed.weights_path = package_.weights_path();
    model_.require_unchanged();
    return packed;
  }

  /// A library holds its weights' checksum, so it is linked last. While large weights are packed, a link whose result
  /// is dropped fills the worker's cache with the kernels and the runtime.
  void compile_ahead(const Packed& packed) {
    constexpr int64_t least_weight_bytes = int64_t{256} << 20;
    if (packed.build.plan.weight_bytes < least_weight_bytes) return;
    const protocol::Module module = client::module_of(packed.build);
    packed.worker->submit(
        {packed.worker->device(progress_).target, protocol::Link{module, {result_.name, module.plan}}},
        [](const protocol::Reply&) {}, progress_);
  }

  /// Values may decide whether shapes fit, as those of a Reshape do, and then random ones are no test of the library.
  Trial check(const Packed& packed, const std::string& library) {
    const Compilation& compilation = *packed.target.compilation;
    try {
      return run_and_compare(packed, library);
    } catch (const Error& error) {
      const bool may_be_data = data_.random && !compilation.graph.controls.empty() && !compilation.import->decoder;
      if (error.kind() != ErrorKind::invalid || !may_be_data || !is_refused_by_reference(compilation)) throw;
      return {.note = fmt::format("not run: random inputs do not suit the model ({})", error.what())};
    }
  }

  bool is_refused_by_reference(const Compilation& compilation) {
    try {
      measure::run_reference(session_, compilation.import, data_.inputs, progress_);
      return false;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
      return true;
    }
  }

  Trial run_and_compare(const Packed& packed, const std::string& library) {
    const auto& [compilation, document] = packed.target;
    const Import& import = *compilation->import;
    const client::LibraryRun run = packed.worker->run_library(
        packed.build, result_.name, library, packed.weights_path,
        import.decoder ? measure::trial_inputs(import) : ordered_inputs(compilation->graph, data_.inputs), progress_);
    if (!run.absence.empty()) return {.note = "not run: " + run.absence};
    Verification check =
        import.decoder
            ? check_trial(session_, *compilation, *document, run.outputs, options_.tolerance, progress_)
            : check_outputs(session_, *compilation, *document, data_, run.outputs, options_.tolerance, progress_);
    require_passed(check, data_);
    return {std::move(check)};
  }

  void record(const Packed& packed, Trial trial) {
    const runtime::Plan& plan = packed.build.plan;
    result_.targets.push_back({.target = plan.device + ":" + plan.architecture,
                               .weights = file_name(packed.weights_path),
                               .plan_hash = digest(packed.source.plan),
                               .weights_checksum = packed.source.weights_checksum,
                               .error = trial.check ? std::optional(trial.check->error()) : std::nullopt,
                               .reference = trial.check ? trial.check->reference : trial.note});
    if (result_.check) return;
    result_.check = std::move(trial.check);
    result_.note = std::move(trial.note);
  }

  /// The library must then choose the first target that could run alone.
  std::string link_together(const std::vector<Packed>& all) {
    exporting::LibrarySource source = all[0].source;
    for (const Packed& other : std::span(all).subspan(1)) {
      source.fallbacks.push_back(
          {other.source.plan, other.source.weights_checksum, other.worker->binaries(other.build, progress_)});
    }
    std::string library = all[0].worker->link(all[0].build, source, progress_);
    const auto ran = std::ranges::find_if(result_.targets, [](const auto& each) { return each.error.has_value(); });
    if (ran != result_.targets.end()) check(all[ran - result_.targets.begin()], library);
    return library;
  }

  Export commit(const std::string& library, const Compilation& first) {
    progress_.checkpoint();
    const exporting::Manifest manifest = manifest_of(first, result_);
    model_.require_unchanged();
    result_.files = package_.commit(library, manifest);
    for (const std::string& file : result_.files) result_.bytes += file_status(join_path(result_.folder, file)).size;
    return std::move(result_);
  }

  Session& session_;
  const ModelFile& model_;
  const ExportOptions& options_;
  const Progress& progress_;
  Export result_;
  Data data_;
  exporting::Package package_;
};

}  // namespace

Export export_library(Session& session, const Compilation& compilation, const Document& document,
                      const ExportOptions& options, const Progress& progress) {
  return export_library(session, {{&compilation, &document}}, options, progress);
}

Export export_library(Session& session, const std::vector<ExportTarget>& targets, const ExportOptions& options,
                      const Progress& progress) {
  const std::vector<ExportTarget> ordered = in_order(targets);
  Exporter exporter(session, *ordered.at(0).compilation, options, progress);
  return options.weights_only ? std::move(exporter).repack(ordered) : std::move(exporter).build(ordered);
}

std::string compile_candidate(Session& session, const Compilation& compilation, KernelId id, const Schedule& schedule,
                              const Progress& progress, MachineCode form) {
  const ModelKernel& kernel = compilation.kernels[id];
  const Target& target = compilation.target;
  if (target.backend == Backend::sim)
    fail(ErrorKind::invalid, "the simulator has no machine code: choose the target cuda");
  if (form == MachineCode::ptx && !target.is_gpu()) fail(ErrorKind::invalid, "only a GPU's kernels have PTX");
  const protocol::Listing listing = form == MachineCode::binary ? protocol::Listing::none
                                    : form == MachineCode::ptx  ? protocol::Listing::ptx
                                                                : protocol::Listing::assembly;
  schedule::Program program = schedule::lower(kernel.workload, require_candidate(compilation, kernel, schedule), target,
                                              compilation.registry, schedule::Weights::on_device);
  program.setup.clear();
  // The other kernels only prepare this one's operands, or finish its statistic.
  std::erase_if(program.kernels, [&](const ir::Kernel& other) { return other.name != kernel.workload.name; });
  const plan::Build build = plan::build_alone(kernel.workload, program, target);
  const std::vector<std::string> binaries =
      session.parts().compiler_for(target, progress).binaries(build, progress, listing);
  if (binaries.empty()) fail(ErrorKind::invalid, "{} has nothing to compute, and so no machine code", kernel.name);
  return binaries.back();
}

}  // namespace weft::project
