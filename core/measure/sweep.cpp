#include "measure/sweep.h"

#include <algorithm>
#include <bit>

#include "compiler/decisions.h"
#include "compiler/regions.h"
#include "support/error.h"

namespace weft::measure {
namespace {

constexpr double seconds_at_a_size = 0.5;
constexpr size_t most_sizes = 64;

bool is_mostly_tuned(const Compilation& compilation, const Document& document) {
  const std::vector<double> launches = compiler::kernel_launches(compilation);
  double balance = 0;
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const ModelKernel& kernel = compilation.kernels[id];
    if (!tuner::has_alternatives(kernel)) continue;
    const double work = (kernel.flops + kernel.bytes) * launches[id];
    balance += choice_of(compilation, document, id).basis == tuner::Basis::untuned ? -work : work;
  }
  return balance > 0;
}

/// The model with other settings. If it cannot take them, the error says at which `size`.
CompilationPtr compile_at(const Compilation& compilation, const Document& sized, const std::string& size,
                          const Progress& progress) {
  try {
    return compile(compiler::import_model(compilation.import->model, sized.settings), sized, compilation.target,
                   progress);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::unsupported) throw;
    fail(error.kind(), "the model does not take {}: {}", size, error.what());
  }
}

}  // namespace

std::vector<int64_t> sweep_sizes(const onnx::Extent& extent) {
  const bool fixed = extent.min == extent.max;
  const int64_t low = std::max<int64_t>(1, fixed ? extent.min / 4 : extent.min);
  const int64_t high = std::max(low, !fixed ? extent.max : extent.max < 32 ? 8 * extent.max : 2 * extent.max);
  std::vector<int64_t> sizes = {low};
  while (sizes.back() < high) {
    sizes.push_back(std::min(high, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(sizes.back() + 1)))));
  }
  return sizes;
}

std::vector<int64_t> parse_sizes(std::string_view text) {
  std::vector<int64_t> sizes;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    const onnx::Extent extent = compiler::parse_extent(text.substr(start, end - start));
    if (extent.max < 1) fail(ErrorKind::invalid, "a size to time the model at must be at least 1");
    if (extent.min == extent.max) sizes.push_back(extent.min);
    if (extent.min < extent.max) std::ranges::copy(sweep_sizes(extent), std::back_inserter(sizes));
    start = end + 1;
  }
  if (sizes.size() > most_sizes) fail(ErrorKind::invalid, "a sweep takes at most {} sizes", most_sizes);
  return sizes;
}

std::vector<SweepPoint> sweep(Session& session, const Compilation& compilation, const Document& document,
                              const SweepOptions& options, const Progress& progress) {
  const Import& import = *compilation.import;
  const auto dimension = std::ranges::find(import.onnx.dimensions, options.dimension, &onnx::BoundDimension::name);
  if (dimension == import.onnx.dimensions.end()) {
    fail(ErrorKind::invalid, "the model has no open dimension '{}'; 'weft inspect' lists them", options.dimension);
  }
  std::vector<SweepPoint> points;
  for (const int64_t size : options.sizes.empty() ? sweep_sizes(dimension->extent) : options.sizes) {
    // Within a range, the kernels are the ones for any size, as a library of that range has them.
    onnx::Extent extent = dimension->extent;
    extent.typical = size;
    if (extent.min == extent.max || size < extent.min || size > extent.max) extent = onnx::Extent::fixed(size);
    Document sized = document;
    sized.settings = with_dimension(import, document.settings, options.dimension, extent);
    const CompilationPtr at_size =
        compile_at(compilation, sized, fmt::format("{}={}", options.dimension, size), progress);
    sized.results = session.recall(*at_size, sized, progress);

    SweepPoint& point = points.emplace_back(SweepPoint{.size = size, .tuned = is_mostly_tuned(*at_size, sized)});
    if (options.onnx_runtime) point.onnx_runtime = measure_onnx_runtime(session, *at_size, sized, progress);
    const bool compared = point.onnx_runtime && point.onnx_runtime->comparison;
    point.us = compared ? point.onnx_runtime->comparison->us()
                        : timer_for(session, *at_size, sized, {}, progress)(seconds_at_a_size);
    if (options.listener) options.listener(point);
  }
  return points;
}

}  // namespace weft::measure
