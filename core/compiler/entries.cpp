#include "compiler/entries.h"

#include <utility>

#include "compiler/stages.h"
#include "support/error.h"

namespace weft::compiler {
namespace {

ImportPtr import_of(ModelPtr model, const std::shared_ptr<const decoder::Decoder>& decoder,
                    const decoder::Entry& entry) {
  return std::make_shared<const Import>(Import{
      .model = std::move(model), .onnx = import_entry(*decoder, entry), .decoder = decoder, .entry = entry.name});
}

}  // namespace

ImportPtr import_decoder(ModelPtr model, const Settings& settings, const script::Registry& registry) {
  const bool has_tokens = settings.dimensions.contains(decoder::tokens_dimension);
  if (settings.dimensions.size() > (has_tokens ? 1 : 0) || !settings.shapes.empty() || !settings.bindings.empty() ||
      !settings.cut.empty() || !settings.start.empty()) {
    fail(ErrorKind::invalid,
         "with --context, Weft gives the model its shapes: leave out --shapes, --bind, --start, --cut and any --dim "
         "but `{}`",
         decoder::tokens_dimension);
  }
  const auto whole = std::make_shared<const decoder::Decoder>(decoder::recognise(
      model->onnx, model->source().path, {settings.context, settings.sequences, settings.precision, &registry}));
  decoder::Entry entry = usual_entry(*whole, settings.entry);
  if (has_tokens) entry.tokens = settings.dimensions.at(decoder::tokens_dimension);
  model->require_unchanged();
  return import_of(std::move(model), whole, entry);
}

decoder::Entry entry_of(const Import& import) { return {import.entry, import.onnx.dimensions.at(0).extent}; }

std::vector<CompilationPtr> other_entries(const Compilation& first, const Settings& settings,
                                          const Decisions& decisions, const Progress& progress) {
  const Import& own = *first.import;
  std::vector<decoder::Entry> entries = entries_of(*own.decoder, first.target.is_gpu());
  std::erase(entries, entry_of(own));
  std::vector<CompilationPtr> compilations;
  for (const decoder::Entry& entry : entries) {
    ImportPtr import = own.remembered->points.get({{entry.name, entry.tokens}},
                                                  [&] { return import_of(own.model, own.decoder, entry); });
    compilations.push_back(compile(std::move(import), settings, decisions, first.target, progress));
  }
  return compilations;
}

}  // namespace weft::compiler
