#include "compiler/bindings.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "onnx/tensor_file.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::compiler {
namespace {

std::vector<std::string> words_of(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return letter == '[' || letter == ']' || letter == ','; }, ' ');
  std::vector<std::string> words;
  for (size_t end = 0, begin = 0; (begin = text.find_first_not_of(' ', end)) != std::string::npos;) {
    end = text.find(' ', begin);
    words.push_back(text.substr(begin, end - begin));
  }
  return words;
}

template <class Number>
std::optional<Number> number_of(const std::string& word) {
  if (word == "true" || word == "True" || word == "TRUE") return 1;
  if (word == "false" || word == "False" || word == "FALSE") return 0;
  Number number = 0;
  const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && *stop == 0 ? std::optional(number) : std::nullopt;
}

const onnx::Declaration& find_input(const onnx::Model& model, const std::string& name) {
  for (const auto* inputs : {&model.graph.inputs, &model.graph.optional_inputs}) {
    const auto found = std::ranges::find(*inputs, name, &onnx::Declaration::name);
    if (found != inputs->end()) return *found;
  }
  fail(ErrorKind::invalid, "the model has no input `{}`; 'weft inspect' lists those that it has", name);
}

/// The declared shape, in which the last open dimension takes what the others leave of `count` elements.
std::vector<int64_t> shape_for(const onnx::Declaration& input, int64_t count) {
  if (!input.shape) return count == 1 ? std::vector<int64_t>() : std::vector{count};
  std::vector<int64_t> shape;
  std::optional<size_t> open;
  for (const onnx::Dimension& dimension : *input.shape) {
    if (!dimension.size) open = shape.size();
    shape.push_back(dimension.size.value_or(1));
  }
  const auto elements = [&] { return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()); };
  if (open && elements() > 0) shape[*open] = static_cast<int64_t>(static_cast<double>(count) / elements());
  if (elements() != static_cast<double>(count)) {
    fail(ErrorKind::invalid, "the input `{}` is {}, and --bind gives it {} values", input.name, to_string(input),
         count);
  }
  return shape;
}

}  // namespace

std::string parse_binding(const std::string& text) {
  const std::vector<std::string> words = words_of(text);
  const auto is_number = [](const std::string& word) { return number_of<double>(word).has_value(); };
  const bool values = !text.empty() && std::ranges::all_of(words, is_number) && (!exists(text) || is_folder(text));
  return values ? "=" + text : canonical_path(text);
}

bool is_literal(const std::string& binding) { return binding.starts_with('='); }

graph::Array read_binding(const onnx::Model& model, const std::string& input, const std::string& binding) {
  if (!is_literal(binding)) return onnx::read_tensor(binding).values;
  const onnx::Declaration& declared = find_input(model, input);
  if (!declared.type) fail(ErrorKind::unsupported, "the input `{}` is not a tensor of numbers", input);
  const DType type = *declared.type;
  const std::vector<std::string> words = words_of(binding.substr(1));
  graph::Array values(type, shape_for(declared, std::ssize(words)));
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::optional<double> real = number_of<double>(words[i]);
    const std::optional<int64_t> integer = number_of<int64_t>(words[i]);
    if (is_float(type) && real) {
      values.set(i, ir::convert({.real = *real}, DType::f64, type));
      continue;
    }
    if (integer) values.set(i, ir::convert({.integer = *integer}, DType::i64, type));
    if (!integer || values.real_at(i) != static_cast<double>(*integer)) {
      fail(ErrorKind::invalid, "the input `{}` is {}, and cannot hold {}", input, name_of(type), words[i]);
    }
  }
  return values;
}

}  // namespace weft::compiler
