// Pairs the arrays of a folder or an archive with a model's inputs and outputs.

#include "measure/data_files.h"

#include <algorithm>

#include "measure/parts.h"
#include "onnx/tensor_file.h"
#include "support/file.h"

namespace weft::measure {
namespace {

/// An array in a file of its own, or in an archive. It is read only when it is asked for.
struct Stored {
  std::string stem;  ///< The file's name without its extension, or the member's.
  std::string path;
  std::optional<size_t> member;
  std::optional<onnx::NamedArray> content;
  bool used = false;

  const onnx::NamedArray& read() {
    if (!content) content = member ? onnx::NamedArray{"", onnx::read_archive(path, *member)} : onnx::read_tensor(path);
    return *content;
  }
  /// The name in its file. If that is unreadable, the error comes when its values are needed.
  std::string own_name() {
    try {
      return read().name;
    } catch (const Error&) {
      return "";
    }
  }
  bool is_proto() const { return file_extension(path) == ".pb"; }
  std::string title() const { return member ? fmt::format("'{}' in {}", stem, file_name(path)) : file_name(path); }
};

/// A name as a file can have it.
std::string replaced(std::string name, std::string_view forbidden) {
  std::ranges::replace_if(
      name, [&](char letter) { return forbidden.find(letter) != std::string_view::npos; }, '_');
  return name;
}

std::vector<std::string> names_of(const std::vector<onnx::Declaration>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const onnx::Declaration& port : ports) names.push_back(port.name);
  return names;
}

/// Arrays by the name of their input or output.
using Pairs = std::map<std::string, Stored*>;

class Shelf {
 public:
  explicit Shelf(const std::string& path) {
    if (!exists(path)) fail(ErrorKind::invalid, "there is no file or folder '{}'", path);
    if (!is_folder(path)) {
      add_file(path);
      return;
    }
    // ONNX's test layout keeps the data in folders beside the model.
    const std::string data_set = join_path(path, "test_data_set_0");
    const std::string folder = is_folder(data_set) ? data_set : path;
    for (const std::string& name : list_folder(folder)) add_file(join_path(folder, name));
    for (const std::string& name : list_folder(path)) {
      if (name.starts_with("test_data_set_") && name != file_name(folder)) other_sets_.push_back(name);
    }
  }

  explicit Shelf(const std::vector<onnx::ArrayPlace>& places) {
    for (const onnx::ArrayPlace& place : places) arrays_.push_back({place.name, place.path, place.member});
  }

  /// `side` is "input" or "output". Only the first `numbered` of the ports have a number.
  Pairs pair(const std::string& side, const std::vector<std::string>& ports, size_t numbered) {
    Pairs pairs;
    const auto take = [&](const std::string& port, Stored* array) {
      if (array != nullptr && pairs.emplace(port, array).second) array->used = true;
    };
    for (const auto& [port, array] : named_inside(side, ports)) take(port, array);
    const auto is_port = [&](const std::string& name) { return std::ranges::count(ports, name) > 0; };
    const auto numeral = [&](size_t number) { return fmt::format("{}_{}", side, number); };
    // Ports may themselves be called `output_1`. Files are still numbered if their count starts at 0, as in the test
    // layout and in what `weft run` writes.
    const auto first = std::ranges::find(arrays_, numeral(0), &Stored::stem);
    const bool by_number =
        first != arrays_.end() && (!is_port(first->stem) || first->is_proto() || (side == "output" && !first->member));
    for (size_t i = 0; by_number && i < numbered; ++i) {
      if (is_port(numeral(i)) || first->is_proto()) take(ports[i], unused(numeral(i)));
    }
    for (const std::string_view forbidden : {"", "/", "/:"}) {
      for (const std::string& port : ports) take(port, unused(replaced(port, forbidden)));
    }
    for (size_t i = 0; i < numbered; ++i) take(ports[i], unused(numeral(i)));
    return pairs;
  }

  /// Its array, if it has exactly one.
  Stored* only() { return arrays_.size() == 1 ? arrays_.data() : nullptr; }

  /// "a.npy, 'b' in c.npz"; empty if all were used.
  std::string leftovers() const {
    constexpr size_t most = 20;
    std::vector<std::string> titles = other_sets_;
    for (const Stored& array : arrays_) {
      if (!array.used) titles.push_back(array.title());
    }
    std::string text;
    for (size_t i = 0; i < std::min(titles.size(), most); ++i) text += (i == 0 ? "" : ", ") + titles[i];
    return titles.size() > most ? fmt::format("{} and {} more", text, titles.size() - most) : text;
  }

 private:
  void add_file(const std::string& path) {
    const std::string extension = file_extension(path);
    if (extension == ".pb" || extension == ".npy") arrays_.push_back({file_stem(path), path});
    if (extension != ".npz") return;
    size_t member = 0;
    for (const std::string& name : onnx::list_archive(path)) arrays_.push_back({name, path, member++});
  }

  Stored* unused(const std::string& stem) {
    const auto found = std::ranges::find_if(arrays_, [&](const Stored& one) { return !one.used && one.stem == stem; });
    return found == arrays_.end() ? nullptr : &*found;
  }

  /// The numbered `.pb` files that carry a port's name. A name that several carry means nothing.
  Pairs named_inside(const std::string& side, const std::vector<std::string>& ports) {
    Pairs pairs;
    for (Stored& array : arrays_) {
      const bool numbered = array.stem.starts_with(side + "_") &&
                            array.stem.find_first_not_of("0123456789", side.size() + 1) == std::string::npos;
      if (array.used || !numbered || !array.is_proto() || std::ranges::count(ports, array.own_name()) == 0) continue;
      if (const auto [entry, added] = pairs.emplace(array.own_name(), &array); !added) entry->second = nullptr;
    }
    return pairs;
  }

  std::vector<Stored> arrays_;
  std::vector<std::string> other_sets_;
};

}  // namespace

std::map<std::string, onnx::ArrayPlace> place_inputs(const onnx::Body& graph,
                                                     const std::vector<onnx::ArrayPlace>& arrays) {
  Shelf shelf(arrays);
  std::map<std::string, onnx::ArrayPlace> places;
  for (const auto& [input, array] : shelf.pair("input", names_of(graph.inputs), graph.inputs.size())) {
    places[input] = {array->stem, array->path, array->member};
  }
  return places;
}

Data read_data(const ModelFile& model, const std::string& path) { return read_data(model, {}, path); }

Data read_data(const ModelFile& model, const Settings& settings, const std::string& path) {
  Shelf shelf(path);
  Data data;
  const Pairs starts = shelf.pair("input", settings.start, 0);
  for (const std::string& name : settings.start) {
    if (!starts.contains(name)) {
      fail(ErrorKind::invalid,
           "'{}' has no values for '{}', where the model starts: give {}.npy, or an .npz archive with it", path, name,
           replaced(name, "/"));
    }
    data.inputs[name] = starts.at(name)->read().values;
  }
  const onnx::Body& graph = model.onnx.graph;
  std::vector<onnx::Declaration> declared = graph.inputs;
  declared.insert(declared.end(), graph.optional_inputs.begin(), graph.optional_inputs.end());
  Pairs inputs = shelf.pair("input", names_of(declared), graph.inputs.size());
  if (inputs.empty() && starts.empty() && graph.inputs.size() == 1 && !is_folder(path) && shelf.only() != nullptr) {
    inputs[graph.inputs[0].name] = shelf.only();
    shelf.only()->used = true;
  }
  const Pairs outputs = shelf.pair("output", names_of(graph.outputs), graph.outputs.size());
  const std::string leftovers = shelf.leftovers();
  if (inputs.empty() && starts.empty() && !graph.inputs.empty()) {
    const std::string& name = graph.inputs[0].name;
    fail(ErrorKind::invalid,
         "'{}' has no values for the input '{}': give input_0.pb, {}.npy, or an .npz archive with it{}", path, name,
         replaced(name, "/"), leftovers.empty() ? "" : ". It has " + leftovers);
  }

  for (const onnx::Declaration& input : declared) {
    // The import refuses an input that is not a tensor of numbers, in better words than a reader could.
    if (!inputs.contains(input.name) || !input.type) continue;
    const graph::Array& values = inputs[input.name]->read().values;
    data.inputs[input.name] = onnx::conform_input(input.name, values, *input.type, data.notes);
  }
  for (const onnx::Declaration& output : graph.outputs) {
    const bool is_foreign = !output.type && !output.type_text.empty();
    if (outputs.contains(output.name) && !is_foreign)
      data.partly_expected[output.name] = outputs.at(output.name)->read().values;
  }
  const auto is_given = [&](const onnx::Declaration& output) { return data.partly_expected.contains(output.name); };
  if (std::ranges::all_of(graph.outputs, is_given)) {
    for (const onnx::Declaration& output : graph.outputs) data.expected.push_back(data.partly_expected.at(output.name));
    data.partly_expected.clear();
  }
  if (!leftovers.empty())
    data.notes.push_back(fmt::format("Not used, since no input or output takes them: {}.", leftovers));
  return data;
}

}  // namespace weft::measure
