#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "decoder/roles.h"
#include "onnx/import.h"
#include "passes/pipeline.h"
#include "runtime/plan.h"

// A language model, as the entries of a program that keeps its own key-value cache.
//
// The model is imported once, for one sequence of some new tokens after some past ones. Attention alone lets tokens
// meet, and everything else treats each by itself. So the new tokens can just as well belong to different sequences,
// if each has its own position and its own cache: that is a step. Masks and position encodings are recognised by their
// values, whatever arithmetic an exporter spelled them in.

namespace weft::decoder {

using graph::TensorId;

struct Options {
  int64_t context = 0;
  int64_t sequences = 1;
  passes::Precision precision = passes::Precision::model;
  const script::Registry* plugins = nullptr;
};

/// One layer's keys and values.
struct Cache {
  std::string name;
  DType type = DType::f32;
  std::vector<int64_t> shape;  ///< As graph/kinds/cache.h has it.
  bool of_source = false;      ///< An encoder fills it once.
  /// The new tokens' keys and values, each [1, heads, tokens, size]. Of a source, they are in `Encoder::projections`.
  TensorId keys = -1;
  TensorId values = -1;
};

/// An attention over a cache.
struct Layer {
  TensorId queries = -1;
  size_t cache = 0;
  graph::CachedAttention attributes;
  TensorId sinks = -1;
  graph::ConstantPtr bias;  ///< [heads or 1, context], by how far a key lies before its query.
};

/// The values of a tensor that only depends on its tokens' positions, for the whole context.
struct PositionTable {
  graph::ConstantPtr values;
  size_t axis = 0;
};

struct Encoder {
  std::string path;
  graph::Graph graph;        ///< Its one input is the source.
  graph::Graph projections;  ///< From its output to the caches of the source.
};

struct Decoder {
  /// Over the symbols of roles.h. Its one output is the logits.
  onnx::Imported imported;
  TensorId tokens = -1;
  std::vector<Cache> caches;
  std::map<TensorId, Layer> layers;  ///< By their results.
  std::map<TensorId, PositionTable> tables;
  std::optional<Encoder> encoder;
  int64_t most_tokens = 0;  ///< That one run of an entry takes.
  runtime::Generation generation;
};

/// Reads the configuration and any encoder from beside `path`. Throws `ErrorKind::unsupported`, with the cause, for a
/// model that is no such decoder, and `ErrorKind::invalid` for a context that it cannot have.
Decoder recognise(const onnx::Model& model, const std::string& path, const Options& options);

/// What an operator of the decoder's graph reads in an entry, where attention has the cache and positions have tables.
std::vector<TensorId> inputs_of(const Decoder& decoder, const graph::Operator& op);

/// The name of the one dimension of an entry: how many tokens a run takes.
inline const std::string tokens_dimension = "tokens";

/// One of those that runtime/generator.h lists, for a range of numbers of tokens.
struct Entry {
  std::string name;
  onnx::Extent tokens;
  bool operator==(const Entry&) const = default;
};

/// All that a library holds. Those of one name come by their rising ranges.
std::vector<Entry> entries_of(const Decoder& decoder, bool gpu);
/// The one of that name that is shown and timed by default. Throws `ErrorKind::invalid` for an unknown name.
Entry usual_entry(const Decoder& decoder, const std::string& name);
onnx::Imported import_entry(const Decoder& decoder, const Entry& entry);
/// The caches, as a plan describes them.
std::vector<runtime::State> states_of(const Decoder& decoder);

}  // namespace weft::decoder
