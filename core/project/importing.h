#pragma once

#include "project/project.h"
#include "support/error.h"

// From a model's file and a document's settings to the import that `prepare` takes.

namespace weft::project {

/// Applies the settings' quantisation to the model, if they have one, and imports it.
ImportPtr import_quantised(const ModelPtr& model, const Settings& settings, const Tensors& data = {},
                           onnx::Faults faults = onnx::Faults::refuse, const Progress& progress = {});

struct Opened {
  ImportPtr import;
  std::optional<Error> cache_refusal;  ///< Why a language model keeps its cache as inputs and outputs.
};

/// Imports the document's model to be looked at, so its faults are marked and not refused. In a document that `is_new`,
/// a language model gets its usual context, if it can keep its own cache.
Opened open_to_view(Document& document, bool is_new, const Progress& progress = {});

/// Imports the same model after its settings have changed from `before`. Sizes that would break a sound model are
/// refused. Another part of the model is imported with whatever faults it has.
ImportPtr import_again(const Import& import, const Settings& before, const Settings& settings,
                       const Progress& progress = {});

/// Imports the same model at the shapes of `inputs`, and records those in the settings, in place of any fixed sizes.
ImportPtr import_for_inputs(const Import& import, const Tensors& inputs, Settings& settings);

/// Drops the typical extents and trip counts that earlier inputs led to.
void forget_found_sizes(Settings& settings);

}  // namespace weft::project
