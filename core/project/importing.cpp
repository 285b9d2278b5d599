#include "project/importing.h"

#include <algorithm>

#include "project/generate.h"

namespace weft::project {

ImportPtr import_quantised(const ModelPtr& model, const Settings& settings, const Tensors& data, onnx::Faults faults,
                           const Progress& progress) {
  const ModelPtr& in_floats = model->unquantised ? model->unquantised : model;
  return import_model(quantise::quantised(in_floats, settings, progress), settings, data, faults);
}

Opened open_to_view(Document& document, bool is_new, const Progress& progress) {
  const ModelPtr model = compiler::open_model(document.model, onnx::Faults::mark);
  Opened opened;
  if (is_new && takes_cache(*model)) {
    try {
      document.settings.context = usual_context(*model);
      return {import_quantised(model, document.settings)};
    } catch (const Error& error) {
      opened.cache_refusal = error;
      document.settings.context = 0;
    }
  }
  opened.import = import_quantised(model, document.settings, {}, onnx::Faults::mark, progress);
  return opened;
}

ImportPtr import_again(const Import& import, const Settings& before, const Settings& settings,
                       const Progress& progress) {
  const bool shows_faults = std::ranges::any_of(import.onnx.unsupported, &onnx::Unsupported::fault) ||
                            settings.cut != before.cut || settings.start != before.start;
  const onnx::Faults faults = shows_faults ? onnx::Faults::mark : onnx::Faults::refuse;
  if (settings.quantisation == before.quantisation) return import_model(import.model, settings, {}, faults);
  return import_quantised(import.model, settings, {}, faults, progress);
}

ImportPtr import_for_inputs(const Import& import, const Tensors& inputs, Settings& settings) {
  release_shapes(import, settings);
  std::erase_if(settings.dimensions, [](const auto& entry) { return entry.second.min == entry.second.max; });
  ImportPtr fitted = import_model(import.model, settings, inputs);
  for (const onnx::BoundDimension& dimension : fitted->onnx.dimensions) {
    settings.dimensions[dimension.name] = dimension.extent;
  }
  return fitted;
}

void forget_found_sizes(Settings& settings) {
  for (auto& [name, extent] : settings.dimensions) {
    if (name.starts_with('@')) extent.typical.reset();
  }
}

}  // namespace weft::project
