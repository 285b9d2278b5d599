#include "onnx/input_shapes.h"

#include <algorithm>
#include <sstream>

#include "ir/rewrite.h"
#include "onnx/limits.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

std::string text_of(const Extent& extent) {
  return extent.min == extent.max ? std::to_string(extent.min) : fmt::format("{}..{}", extent.min, extent.max);
}

std::string joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text.empty() ? "none" : text;
}

std::string text_of(const std::vector<Extent>& shape) {
  std::vector<std::string> extents;
  extents.reserve(shape.size());
  for (const Extent& extent : shape) extents.push_back(text_of(extent));
  return fmt::format("[{}]", shape.empty() ? "" : joined(extents));
}

std::vector<Extent> shape_of(const graph::Array& values) {
  std::vector<Extent> shape;
  for (const int64_t size : values.shape()) shape.push_back(Extent::fixed(size));
  return shape;
}

Extent assumed_extent(const std::string& name, size_t axis, size_t rank, std::optional<int64_t> guess) {
  const auto mentions = [&](const char* word) { return name.find(word) != std::string::npos; };
  if (mentions("batch") || (axis == 0 && !mentions("seq"))) return Extent::fixed(1);
  if (mentions("channel")) return Extent::fixed(3);
  return Extent::fixed(guess.value_or(rank == 4 && !mentions("seq") ? 224 : 128));
}

class Binder {
 public:
  Binder(std::vector<Declaration> inputs, const ImportOptions& options, std::optional<int64_t> guess)
      : inputs_(std::move(inputs)), guess_(guess) {
    for (const auto& [name, shape] : options.shapes) give_rank(find(name), shape.size());
    for (const auto& [name, values] : options.data) give_rank(find(name), values.shape().size());
    for (Declaration& input : inputs_) set_apart(input, options.dimensions);
    for (const auto& [name, extent] : options.dimensions) bind_by_name(name, extent);
    for (const auto& [name, shape] : options.shapes) bind_shape(find(name), shape, false);
    for (const auto& [name, values] : options.data) bind_shape(find(name), shape_of(values), true);
  }

  InputShapes finish(const Relations& relations) const {
    InputShapes result{.inputs = inputs_, .disagreement = disagreement_};
    for (const Declaration& input : inputs_) {
      std::optional<ir::Shape>& shape = result.shapes.emplace_back();
      if (!input.shape) continue;
      shape.emplace();
      for (const Dimension& dimension : *input.shape) {
        if (dimension.size || (terms_of(dimension.name).empty() && !relations.contains(dimension.name))) {
          shape->push_back(dimension.size ? ir::Expr(*dimension.size)
                                          : extent_of(dimension.name, shape->size(), input.shape->size(), result));
        } else {
          shape->emplace_back();
        }
      }
    }
    // The sums and relations come last, so that each term is taken as what it is in its own input.
    for (size_t i = 0; i < inputs_.size(); ++i) {
      for (size_t axis = 0; result.shapes[i] && axis < result.shapes[i]->size(); ++axis) {
        ir::Expr& extent = (*result.shapes[i])[axis];
        if (extent.defined()) continue;
        const auto known = [&](const std::string& name) {
          if (!relations.contains(name)) return extent_of(name, 0, 0, result);
          return ir::rewrite(relations.at(name), [&](const ir::Expr& node) {
            return ir::is_symbol(node) ? extent_of(node->name, 0, 0, result) : node;
          });
        };
        const std::string& name = inputs_[i].shape.value()[axis].name;
        extent = relations.contains(name) ? known(name) : ir::Expr(0);
        for (const Dimension& term : relations.contains(name) ? std::vector<Dimension>() : terms_of(name)) {
          extent = extent + (term.size ? ir::Expr(*term.size) : known(term.name));
        }
      }
    }
    return result;
  }

 private:
  enum class Origin : uint8_t { name, shape, data };

  struct Binding {
    Extent extent;
    std::string source;
    Origin origin = Origin::name;
    std::optional<int64_t> size_in_data;
  };

  Declaration& find(const std::string& name) {
    std::vector<std::string> names;
    for (Declaration& input : inputs_) {
      if (input.name == name) return input;
      names.push_back(input.name);
    }
    fail(ErrorKind::invalid, "the model has no input `{}`; it has {}", name, joined(names));
  }

  static void give_rank(Declaration& input, size_t rank) {
    if (input.shape) return;
    std::vector<Dimension>& shape = input.shape.emplace();
    for (size_t i = 0; i < rank; ++i) shape.push_back({std::nullopt, own_name(input, i)});
  }

  static std::string own_name(const Declaration& input, size_t axis) { return fmt::format("{}[{}]", input.name, axis); }

  static void set_apart(Declaration& input, const std::map<std::string, Extent>& dimensions) {
    for (size_t i = 0; input.shape && i < input.shape->size(); ++i) {
      if (dimensions.contains(own_name(input, i))) (*input.shape)[i].name = own_name(input, i);
    }
  }

  void bind_by_name(const std::string& name, const Extent& extent) {
    std::vector<std::string> names;
    for (const Declaration& input : inputs_) {
      for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>())) {
        if (!dimension.size && std::ranges::count(names, dimension.name) == 0) names.push_back(dimension.name);
      }
    }
    if (std::ranges::count(names, name) == 0) {
      if (name.starts_with('@')) return;  // It is found during a run.
      fail(ErrorKind::invalid, "the model has no open dimension `{}`; it has {}", name, joined(names));
    }
    bound_[name] = {extent, "its option"};
  }

  void bind_shape(Declaration& input, const std::vector<Extent>& given, bool is_data) {
    const auto refuse = [&](const std::string& detail) {
      fail(ErrorKind::invalid, "the input `{}` must be {}{}, and is given the shape {}", input.name, to_string(input),
           detail, text_of(given));
    };
    const std::vector<Dimension> declared = input.shape.value_or(std::vector<Dimension>());
    if (given.size() != declared.size()) refuse("");
    for (size_t i = 0; i < given.size(); ++i) {
      const auto& [size, name] = declared[i];
      if (size) {
        if (given[i].min != *size || given[i].max != *size) refuse("");
        continue;
      }
      const Binding fresh{given[i], "`" + input.name + "`", is_data ? Origin::data : Origin::shape};
      Binding& known = bound_.try_emplace(name, fresh).first->second;
      const bool inside = given[i].min >= known.extent.min && given[i].max <= known.extent.max;
      const bool fits = is_data ? inside : given[i].min == known.extent.min && given[i].max == known.extent.max;
      if (!fits && known.origin != fresh.origin) {
        refuse(fmt::format(" with {} = {} from {}", name, text_of(known.extent), known.source));
      }
      if (is_data && !known.size_in_data) known.size_in_data = given[i].min;
      if (fits && (!is_data || known.size_in_data == given[i].min)) continue;
      disagreement_ =
          fmt::format("{} is given the shape {}, though {} = {} elsewhere", fresh.source, text_of(given), name,
                      is_data ? std::to_string(known.size_in_data.value_or(0)) : text_of(known.extent));
      Binding own = fits ? known : fresh;
      own.size_in_data.reset();
      bound_[input.shape.value()[i].name = own_name(input, i)] = own;
    }
  }

  bool is_open(const std::string& name) const {
    return std::ranges::any_of(inputs_, [&](const Declaration& input) {
      return input.shape && std::ranges::count(*input.shape, name, &Dimension::name) > 0;
    });
  }

  /// Of a dimension whose name is a sum of other dimensions and numbers, such as "past + new": those. There are none if
  /// an option binds the name itself, or if the data shows that it is no such sum.
  std::vector<Dimension> terms_of(const std::string& name) const {
    const auto own = bound_.find(name);
    if (name.find('+') == std::string::npos || (own != bound_.end() && own->second.origin != Origin::data)) return {};
    // Optimum has called a decoder's mask this, whatever the number of new tokens.
    const bool is_mask = name == "past_sequence_length + 1" && is_open("sequence_length");
    std::istringstream text(is_mask ? "past_sequence_length + sequence_length" : name);
    std::vector<Dimension> terms;
    int64_t in_data = 0;
    for (std::string term; std::getline(text >> std::ws, term, '+');) {
      term.erase(term.find_last_not_of(' ') + 1);
      if (is_open(term)) {
        terms.push_back({std::nullopt, term});
        if (bound_.contains(term)) in_data += bound_.at(term).size_in_data.value_or(0);
      } else if (!term.empty() && term.size() < 10 && term.find_first_not_of("0123456789") == std::string::npos) {
        in_data += terms.emplace_back(Dimension{std::stoll(term), ""}).size.value_or(0);
      } else {
        return {};
      }
    }
    if (own != bound_.end() && own->second.size_in_data != in_data) return {};
    return terms;
  }

  ir::Expr extent_of(const std::string& name, size_t axis, size_t rank, InputShapes& result) const {
    auto listed = std::ranges::find(result.dimensions, name, &BoundDimension::name);
    if (listed == result.dimensions.end()) {
      const auto found = bound_.find(name);
      const bool assumed = found == bound_.end();
      listed = result.dimensions.insert(
          listed, {name, assumed ? assumed_extent(name, axis, rank, guess_) : found->second.extent, assumed});
    }
    const Extent& extent = listed->extent;
    const int64_t typical = extent.typical.value_or(extent.max);
    if (extent.min < 0 || typical < extent.min || typical > extent.max) {
      fail(ErrorKind::invalid, "the dimension `{}` cannot be {}, typically {}", name, text_of(extent), typical);
    }
    return extent.min == extent.max ? ir::Expr(extent.min) : ir::symbol(name, {extent.min, extent.max}, typical);
  }

  std::vector<Declaration> inputs_;
  std::optional<int64_t> guess_;
  std::map<std::string, Binding> bound_;
  std::string disagreement_;
};

}  // namespace

InputShapes bind_input_shapes(const Body& graph, const ImportOptions& options, std::optional<int64_t> guess,
                              const Relations& relations) {
  std::vector<Declaration> inputs = graph.inputs;
  for (const Declaration& input : graph.optional_inputs) {
    if (options.data.contains(input.name) || options.shapes.contains(input.name)) inputs.push_back(input);
  }
  for (const Declaration& input : inputs) {
    if (input.shape && input.shape->size() > max_rank) {
      fail(ErrorKind::unsupported, "the input `{}` has more than {} dimensions", input.name, max_rank);
    }
  }
  return Binder(std::move(inputs), options, guess).finish(relations);
}

}  // namespace weft::onnx
