#include "quantise/samples.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "ir/print.h"
#include "ir/shape.h"
#include "measure/data_files.h"
#include "quantise/codes.h"
#include "quantise/statistics.h"
#include "support/error.h"
#include "support/file.h"
#include "support/text.h"

namespace weft::quantise {
namespace {

constexpr int deepest_folder = 4;
constexpr int64_t held_out_period = 4;
constexpr size_t most_notes = 5;

/// What archivers and file managers leave beside a user's files.
bool is_clutter(const std::string& name) {
  return name.ends_with('/') || name.starts_with("__MACOSX") || file_name(name).starts_with('.');
}

bool is_output(const onnx::Body& graph, const std::string& name) {
  return name.starts_with("output_") || std::ranges::count(graph.outputs, name, &onnx::Declaration::name) > 0;
}

std::string shape_text(const std::vector<int64_t>& shape) { return ir::to_string(ir::make_shape(shape)); }

bool fits(const std::vector<onnx::Dimension>& declared, const std::vector<int64_t>& shape) {
  return std::ranges::equal(declared, shape, [](const onnx::Dimension& dimension, int64_t size) {
    return dimension.size.value_or(size) == size;
  });
}

constexpr auto tokens_input = "input_ids";

bool is_cache(const onnx::Declaration& input) {
  if (!input.name.starts_with("past") || !input.shape || input.shape->size() != 4) return false;
  return (*input.shape)[1].size && !(*input.shape)[2].size && (*input.shape)[3].size;
}

/// Whether a language model's input follows from its tokens, when they are a prompt on an empty cache.
bool follows_from_tokens(const onnx::Declaration& input) {
  const bool is_matrix = input.shape && input.shape->size() == 2;
  return input.type &&
         (is_cache(input) || (is_matrix && (input.name == "attention_mask" || input.name == "position_ids")));
}

/// Gives those inputs a place without a file, if they are all that is missing and no part of the cache is given.
void add_followers(const onnx::Body& graph, std::map<std::string, onnx::ArrayPlace>& places) {
  const auto is_covered = [&](const onnx::Declaration& input) {
    if (input.name == tokens_input) return places.contains(input.name) && input.shape && input.shape->size() == 2;
    return places.contains(input.name) ? !is_cache(input) : follows_from_tokens(input);
  };
  if (!places.contains(tokens_input) || std::ranges::none_of(graph.inputs, is_cache) ||
      !std::ranges::all_of(graph.inputs, is_covered)) {
    return;
  }
  for (const onnx::Declaration& input : graph.inputs) places.try_emplace(input.name);
}

std::vector<int64_t> follower_shape(const onnx::Declaration& input, const std::vector<int64_t>& tokens) {
  if (!is_cache(input)) return tokens;
  return {tokens[0], input.shape->at(1).size.value_or(0), 0, input.shape->at(3).size.value_or(0)};
}

graph::Array follower_values(const onnx::Declaration& input, const std::vector<int64_t>& shape) {
  std::vector<double> values(is_cache(input) ? 0 : shape[0] * shape[1], 1);
  for (int64_t i = 0; input.name == "position_ids" && i < std::ssize(values); ++i) {
    values[i] = static_cast<double>(i % shape[1]);
  }
  return graph::Array::of(input.type.value_or(DType::i64), shape, values);
}

void widen(onnx::Extent& extent, int64_t size) { extent = {std::min(extent.min, size), std::max(extent.max, size)}; }

}  // namespace

Samples::Samples(const onnx::Model& model, const std::string& path, int64_t most, const Progress& progress)
    : graph_(model.graph) {
  if (graph_.inputs.empty()) fail(ErrorKind::invalid, "the model has no inputs, so no data can calibrate it");
  if (!exists(path)) fail(ErrorKind::invalid, "there is no file or folder '{}'", path);
  progress.report("Reading the samples");
  add_path(path, 0);
  if (sets_.empty()) fail(ErrorKind::invalid, "'{}' is empty: it has no .npy, .npz or .pb files with samples", path);
  int64_t total = 0;
  std::unique_ptr<onnx::RowReader> reader;
  for (Set& set : sets_) {
    progress.checkpoint();
    divide(set, reader);
    total += set.count;
  }
  std::vector<int64_t> numbers(total);
  std::iota(numbers.begin(), numbers.end(), 0);
  numbers = spread(numbers, most > 0 ? most : total);
  const int64_t period = std::clamp<int64_t>(std::ssize(numbers), 2, held_out_period);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    (i % period == period - 1 ? held_out_ : calibration_).push_back(numbers[i]);
  }
  read(numbers, [&](int64_t /*number*/, const Tensors& inputs) {
    progress.checkpoint();
    for (const auto& [name, values] : inputs) {
      if (!is_float(values.type()) || all_finite(floats_of(values))) continue;
      fail(ErrorKind::invalid, "the input '{}' is not finite: it holds an infinity or a NaN", name);
    }
  });
}

void Samples::add_path(const std::string& path, int depth) {
  std::vector<onnx::ArrayPlace> arrays;
  const auto is_archive = [](const std::string& file) {
    return file_extension(file) == ".npz" || file_extension(file) == ".zip";
  };
  if (is_folder(path)) {
    for (const std::string& name : list_folder(path)) {
      const std::string inner = join_path(path, name);
      if (is_clutter(name)) continue;
      if (is_folder(inner) || is_archive(name)) {
        if (depth < deepest_folder) add_path(inner, depth + 1);
      } else if (file_extension(name) == ".npy" || file_extension(name) == ".pb") {
        arrays.push_back({file_stem(name), inner});
      }
    }
  } else if (is_archive(path)) {
    size_t member = 0;
    for (const std::string& name : onnx::list_archive(path)) {
      if (!is_clutter(name)) arrays.push_back({name, path, member});
      ++member;
    }
    if (arrays.empty()) fail(ErrorKind::invalid, "'{}' is empty: it has no arrays", path);
  } else {
    arrays.push_back({file_stem(path), path});
  }
  if (!arrays.empty()) add_arrays(fmt::format("'{}'", path), std::move(arrays));
}

void Samples::add_arrays(const std::string& title, std::vector<onnx::ArrayPlace> arrays) {
  const bool has_one_input = graph_.inputs.size() == 1;
  const bool counts_samples = has_one_input && std::ranges::count(arrays, "input_1", &onnx::ArrayPlace::name) > 0 &&
                              (graph_.inputs[0].name != "input_1" || arrays.size() > 1 + graph_.outputs.size());
  auto places = counts_samples ? std::map<std::string, onnx::ArrayPlace>() : measure::place_inputs(graph_, arrays);
  add_followers(graph_, places);
  const auto title_of = [&](const onnx::ArrayPlace& place) {
    return place.member ? fmt::format("'{}' in {}", place.name, title) : fmt::format("'{}'", place.path);
  };
  if (places.size() == graph_.inputs.size()) {
    Set& set = sets_.emplace_back(Set{has_one_input ? title_of(places.begin()->second) : title});
    for (const onnx::Declaration& input : graph_.inputs) set.sources.push_back({places.at(input.name)});
    for (const onnx::ArrayPlace& array : arrays) {
      const auto is_it = [&](const Source& source) { return source.place.name == array.name; };
      if (is_output(graph_, array.name) || std::ranges::any_of(set.sources, is_it)) continue;
      note(fmt::format("'{}' is not used, since no input takes it.", array.name));
    }
    return;
  }
  const auto is_nested = [](const onnx::ArrayPlace& array) { return array.name.find('/') != std::string::npos; };
  if (std::ranges::all_of(arrays, is_nested)) {
    std::map<std::string, std::vector<onnx::ArrayPlace>> folders;
    for (const onnx::ArrayPlace& array : arrays) {
      const size_t slash = array.name.find('/');
      folders[array.name.substr(0, slash)].push_back({array.name.substr(slash + 1), array.path, array.member});
    }
    for (auto& [folder, members] : folders) add_arrays(fmt::format("'{}' in {}", folder, title), std::move(members));
    return;
  }
  for (const onnx::Declaration& input : graph_.inputs) {
    if (has_one_input || places.contains(input.name)) continue;
    fail(ErrorKind::invalid, "{} has no values for the input '{}', which takes {}", title, input.name,
         to_string(input));
  }
  for (const onnx::ArrayPlace& array : arrays) {
    if (!is_output(graph_, array.name)) sets_.push_back({title_of(array), {{array}}});
  }
}

/// Finds how many samples a set holds, and their shapes.
void Samples::divide(Set& set, std::unique_ptr<onnx::RowReader>& reader) const {
  std::vector<Source*> batched;
  bool splits = true;
  bool has_values = false;
  for (size_t i = 0; i < set.sources.size(); ++i) {
    Source& source = set.sources[i];
    const onnx::Declaration& input = graph_.inputs[i];
    if (source.place.path.empty()) continue;
    reader = std::make_unique<onnx::RowReader>(source.place, reader.get());
    std::vector<int64_t>& shape = source.shape = reader->shape();
    has_values = has_values || std::ranges::count(shape, 0) == 0;
    if (!input.shape) continue;
    const std::vector<onnx::Dimension>& declared = *input.shape;
    if (shape.size() == declared.size() + 1) {
      source.count = shape[0];
      shape.erase(shape.begin());
    } else if (shape.size() == declared.size() && !shape.empty()) {
      const int64_t fixed = declared[0].size.value_or(0);
      if (fixed > 0 && shape[0] % fixed == 0) source.count = std::exchange(shape[0], fixed) / fixed;
      if (!declared[0].size) {
        // Rows of an axis that is no batch are no samples. One set alone has no other way to hold many, though.
        const std::string& name = declared[0].name;
        splits = splits &&
                 (mentions(name, {"batch"}) || (sets_.size() == 1 && shape.size() > 1 && !mentions(name, {"seq"})));
        batched.push_back(&source);
      }
    }
    if (source.count == 0)
      fail(ErrorKind::invalid, "{} is empty: its shape is {}", reader->title(), shape_text(reader->shape()));
    if (!fits(declared, shape)) {
      fail(ErrorKind::invalid, "{} has the shape {}, and the input '{}' takes {}", reader->title(),
           shape_text(reader->shape()), input.name, to_string(input));
    }
  }
  if (!has_values)
    fail(ErrorKind::invalid, "{} is empty: its shape is {}", reader->title(), shape_text(reader->shape()));
  const auto has_same_rows = [&](const Source* source) { return source->shape[0] == batched[0]->shape[0]; };
  if (splits && std::ranges::all_of(batched, has_same_rows)) {
    for (Source* source : batched) source->count = std::exchange(source->shape[0], 1);
  }
  const auto tokens = std::ranges::find(graph_.inputs, tokens_input, &onnx::Declaration::name) - graph_.inputs.begin();
  for (size_t i = 0; i < set.sources.size(); ++i) {
    Source& source = set.sources[i];
    if (source.place.path.empty()) source.shape = follower_shape(graph_.inputs[i], set.sources.at(tokens).shape);
  }
  set.count = std::ranges::max(set.sources, {}, &Source::count).count;
  std::map<std::string, int64_t> sizes;
  for (size_t i = 0; i < set.sources.size(); ++i) {
    const Source& source = set.sources[i];
    const onnx::Declaration& input = graph_.inputs[i];
    if (source.count != set.count && source.count != 1) {
      fail(ErrorKind::invalid, "{} has {} samples of the input '{}', and {} of another", set.title, source.count,
           input.name, set.count);
    }
    for (size_t axis = 0; input.shape && axis < source.shape.size(); ++axis) {
      const onnx::Dimension& dimension = (*input.shape)[axis];
      if (dimension.size || sizes.try_emplace(dimension.name, source.shape[axis]).first->second == source.shape[axis])
        continue;
      fail(ErrorKind::invalid, "in {}, the input '{}' has the shape {}, and another has {} for '{}'", set.title,
           input.name, shape_text(source.shape), sizes.at(dimension.name), dimension.name);
    }
  }
}

void Samples::note(const std::string& sentence) const {
  if (notes_.size() < most_notes && std::ranges::count(notes_, sentence) == 0) notes_.push_back(sentence);
}

void Samples::read(const std::vector<int64_t>& numbers,
                   const std::function<void(int64_t, const Tensors&)>& visit) const {
  std::vector<std::unique_ptr<onnx::RowReader>> readers(graph_.inputs.size());
  std::vector<graph::Array> values(readers.size());
  auto wanted = numbers.begin();
  int64_t first = 0;
  for (const Set& set : sets_) {
    for (int64_t row = 0; wanted != numbers.end() && *wanted < first + set.count; ++row) {
      for (size_t i = 0; i < readers.size(); ++i) {
        const Source& source = set.sources[i];
        if (source.place.path.empty()) {
          values[i] = follower_values(graph_.inputs[i], source.shape);
          continue;
        }
        if (row == 0) readers[i] = std::make_unique<onnx::RowReader>(source.place, readers[i].get());
        if (row < source.count) values[i] = readers[i]->next(source.shape);
      }
      if (first + row != *wanted) continue;
      try {
        Tensors inputs;
        std::vector<std::string> conversions;
        for (size_t i = 0; i < values.size(); ++i) {
          const onnx::Declaration& input = graph_.inputs[i];
          inputs[input.name] =
              onnx::conform_input(input.name, values[i], input.type.value_or(values[i].type()), conversions);
        }
        for (const std::string& sentence : conversions) note(sentence);
        visit(*wanted++, inputs);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid) throw;
        fail(error.kind(), "in {}{}: {}", set.count > 1 ? fmt::format("sample {} of ", row) : "", set.title,
             error.what());
      }
    }
    first += set.count;
  }
}

Tensors Samples::first() const {
  Tensors sample;
  read({calibration_[0]}, [&](int64_t /*number*/, const Tensors& inputs) { sample = inputs; });
  return sample;
}

compiler::Settings Samples::covering(compiler::Settings settings) const {
  // A sample of a language model has its cache among its inputs.
  settings.context = 0;
  settings.sequences = 1;
  settings.entry.clear();
  settings.shapes.clear();
  std::erase_if(settings.dimensions, [](const auto& entry) { return !entry.first.starts_with('@'); });
  for (const Set& set : sets_) {
    for (size_t i = 0; i < set.sources.size(); ++i) {
      const onnx::Declaration& input = graph_.inputs[i];
      const std::vector<int64_t>& shape = set.sources[i].shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const auto size = onnx::Extent::fixed(shape[axis]);
        if (!input.shape) {
          std::vector<onnx::Extent>& extents = settings.shapes[input.name];
          widen(axis < extents.size() ? extents[axis] : extents.emplace_back(size), shape[axis]);
        } else if (const onnx::Dimension& dimension = (*input.shape)[axis]; !dimension.size) {
          widen(settings.dimensions.try_emplace(dimension.name, size).first->second, shape[axis]);
        }
      }
    }
  }
  return settings;
}

std::vector<int64_t> spread(const std::vector<int64_t>& numbers, int64_t most) {
  std::vector<int64_t> some(std::min(std::ssize(numbers), most));
  for (size_t i = 0; i < some.size(); ++i) some[i] = numbers[i * numbers.size() / some.size()];
  return some;
}

}  // namespace weft::quantise
