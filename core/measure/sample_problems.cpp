#include "measure/sample_problems.h"

#include <array>
#include <random>

#include "fusion/chain.h"
#include "graph/builder.h"
#include "graph/part_moments.h"
#include "graph/pixel_sums.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "onnx/formula.h"
#include "support/error.h"

namespace weft::measure {
namespace {

using graph::Array;
using graph::TensorId;

class SampleBuilder {
 public:
  explicit SampleBuilder(DType type) { sample_.type = type; }

  /// Sample 0 is odd in every extent. The others have aligned rows, which strided loaders need, and odd edges.
  Sample build(const std::string& form, size_t number, const script::Registry& registry) && {
    const auto pick = [&](std::array<int64_t, sample_count> sizes) { return sizes.at(number); };
    TensorId result = -1;
    if (form == "matmul") {
      const int64_t depth = pick({277, 200, 64});
      const TensorId a = input({pick({1, 1, 3}), pick({37, 70, 33}), depth});
      const int64_t columns = pick({13, 136, 40});
      // Some templates are for a right operand that is computed, and shared by all the batches.
      const bool is_weight = number == 1 || (number == 0 && sample_.type != DType::f32);
      result = builder_.matmul(a, is_weight ? weight({depth, columns}) : input({pick({1, 1, 3}), depth, columns}));
    } else if (form == "convolution") {
      const int64_t channels = pick({5, 64, 24});
      const int64_t groups = pick({1, 1, channels});
      const int64_t stride = pick({2, 1, 1});
      const TensorId x = input({2, channels, pick({9, 13, 9}), pick({7, 15, 7})});
      result = builder_.convolution(x, weight({pick({7, 120, channels}), channels / groups, 3, 3}),
                                    {{stride, stride}, {1, 1}, {1, 1}, {1, 1}, groups});
    } else if (form == "chain") {
      result = chain(number);
    } else if (form == "fused_linear") {
      result = linear(number);
    } else if (form == "summing_matmul" || form == "scaled_matmul") {
      result = half_of_norm(form == "summing_matmul", pick({37, 70, 130}), pick({64, 224, 96}));
    } else if (form.starts_with("pixel_summing_")) {
      result = summed_image(form.ends_with("matmul") ? 1 : 3, pick({13, 16, 9}), {pick({1, 4, 2}), pick({1, 2, 2})});
    } else if (form == "quantised_matmul") {
      const int64_t depth = pick({21, 240, 64});
      const TensorId a = codes({1, pick({37, 70, 33}), depth});
      result = builder_.matmul(a, random_words(DType::i8, {depth, pick({13, 136, 40})}));
    } else if (form == "quantised_convolution") {
      const int64_t channels = pick({5, 64, 32});
      const TensorId x = codes({2, channels, 9, 7});
      result = builder_.convolution(x, random_words(DType::i8, {pick({7, 120, 32}), channels, 3, 3}),
                                    {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1});
    } else if (form == "block_matmul") {
      result = block_matmul(pick({1, 7, 3}), pick({4, 4, 8}), pick({32, 128, 16}));
    } else if (form == "range") {
      result = range(pick({45, 4100, 6144}));
    } else if (form == "partial_moments" || form == "normalise") {
      result =
          step_of_norm(form == "normalise", {2, pick({701, 90, 3000}), pick({6, 48, 8})}, pick({3, 12, 8}), number);
    } else if (form == "attention") {
      result = attention(pick({19, 70, 33}), pick({23, 150, 33}), pick({10, 64, 40}), number != 1);
    } else if (form == "cached_attention") {
      result = cached_attention(number);
    } else if (form == "appending_attention") {
      result = appending_attention(number);
    } else if (form == "softmax" || form == "norm") {
      const TensorId x = input({pick({7, 37, 3}), pick({45, 264, 2056})});
      result = form == "softmax" ? builder_.softmax(x, 1) : builder_.norm(x, {1, 1e-5, number != 1});
    } else if (registry.find_formula(form) == nullptr) {
      result = procedure(form, number);
    } else {
      result = custom(*registry.find_formula(form), {pick({7, 70, 3}), pick({37, 40, 264}), pick({5, 136, 8}), 3});
    }
    add_epilogue(result);
    return std::move(sample_);
  }

  static constexpr size_t sample_count = 3;

 private:
  /// Graph inputs are row-major. A tensor that a kernel wrote has whatever layout its reader wants.
  TensorId input(const ir::Shape& shape, std::optional<DType> type = std::nullopt) {
    const TensorId given =
        builder_.input("input" + std::to_string(sample_.graph.inputs.size()), type.value_or(sample_.type), shape);
    const TensorId copy =
        builder_.elementwise("copy", builder_[given].type, {given}, [](const auto& x) { return x[0]; });
    sample_.overrides.split.insert(builder_[copy].name);
    return copy;
  }

  TensorId weight(const std::vector<int64_t>& shape) {
    return builder_.constant(Array::random(sample_.type, shape, 1, 0.2));
  }

  /// A window and a pointwise stage; an inverted residual's three stages, with a stride; and its first two alone.
  TensorId chain(size_t number) {
    if (sample_.type == DType::f32) fail(ErrorKind::unsupported, "it takes 16-bit floats");
    const auto convolve = [&](TensorId x, const std::vector<int64_t>& filter, int64_t stride, int64_t groups) {
      const int64_t pad = filter[2] / 2;
      return builder_.convolution(x, weight(filter), {{stride, stride}, {1, 1}, {pad, pad}, {pad, pad}, groups});
    };
    const auto link = [&](TensorId x) {
      const TensorId biased = builder_.binary(ir::Op::add, x, weight({ir::value_of(builder_[x].shape[1]), 1, 1}));
      const TensorId result = builder_.unary(ir::Op::abs, biased);
      sample_.overrides.choices[fusion::chain_choice][builder_[result].name] = true;
      return result;
    };
    const TensorId x = input({2, 24, 9, 11});
    if (number == 0) return convolve(link(convolve(x, {37, 24, 3, 3}, 1, 1)), {13, 37, 1, 1}, 1, 1);
    const TensorId filtered = convolve(link(convolve(x, {72, 24, 1, 1}, 1, 1)), {72, 1, 3, 3}, number == 1 ? 2 : 1, 72);
    return number == 1 ? convolve(link(filtered), {40, 72, 1, 1}, 1, 1) : filtered;
  }

  /// A few rows with their norm, many whose norm is folded, and many by codes. Tensor cores take only 16-bit rows.
  TensorId linear(size_t number) {
    if (sample_.type == DType::f32) fail(ErrorKind::unsupported, "it takes 16-bit floats");
    const int64_t rows = number == 0 ? 3 : 70;
    const int64_t depth = number == 0 ? 523 : 200;
    constexpr int64_t columns = 136;
    graph::Linear::Operands operands = {input({rows, depth}), -1};
    if (number < 2) {
      operands.weight = weight({depth, columns});
      if (number == 0) operands.gain = builder_.constant(Array::random(DType::f32, {depth}, 3, 1));
      return builder_.linear(operands, {.norm = graph::Norm{1, 1e-5, true}}, sample_.type);
    }
    std::vector<double> codes(depth * columns);
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<double>(i * i % 251);
    operands.weight = builder_.constant(Array::of(DType::u8, {depth, columns}, codes));
    operands.scales = weight({(depth + 31) / 32, columns});
    return builder_.linear(operands, {.bits = 4, .block = 32, .zero = 8}, sample_.type);
  }

  /// The matmul before a norm, or the one after it.
  TensorId half_of_norm(bool is_first, int64_t rows, int64_t width) {
    if (sample_.type == DType::f32) fail(ErrorKind::unsupported, "it takes 16-bit floats");
    const TensorId x = input({rows, width});
    if (!is_first) {
      return builder_.linear({.rows = x, .weight = weight({width, 136}), .sums = builder_.row_sums(x)},
                             {.norm = graph::Norm{1, 1e-5, true}}, sample_.type);
    }
    const TensorId product = builder_.matmul(x, weight({width, 160}));
    builder_.output("sums", builder_.row_sums(product));
    builder_.output("summed", product);
    return product;
  }

  TensorId summed_image(int64_t filter, int64_t height, graph::PixelSums sums) {
    if (sample_.type == DType::f32) fail(ErrorKind::unsupported, "it takes 16-bit floats");
    const ir::Shape pads = {filter / 2, filter / 2};
    const TensorId image = builder_.convolution(input({2, 64, height, 24}), weight({120, 64, filter, filter}),
                                                {{1, 1}, {1, 1}, pads, pads});
    builder_.output("sums", pixel_sums(builder_, image, sums));
    builder_.output("summed", image);
    return image;
  }

  /// Unsigned beside the samples of f32, and signed beside those of f16.
  TensorId codes(const ir::Shape& shape) {
    const DType type = sample_.type == DType::f32 ? DType::u8 : DType::i8;
    const TensorId result = builder_.cast(integers(shape, 256), type);
    sample_.overrides.split.insert(builder_[result].name);
    return result;
  }

  /// A constant whose bits are all random.
  TensorId random_words(DType type, const std::vector<int64_t>& shape) {
    std::mt19937 random(shape.back());
    Array words(type, shape);
    for (std::byte& byte : words.mutable_bytes()) byte = static_cast<std::byte>(random());
    return builder_.constant(std::move(words));
  }

  TensorId with_form(TensorId result, graph::Reduce kind) {
    sample_.graph.operators.back().kind = std::move(kind);
    return result;
  }

  TensorId block_matmul(int64_t rows, int64_t bits, int64_t block) {
    constexpr int64_t depth = 203;
    constexpr int64_t columns = 45;
    const int64_t in_word = 32 / bits;
    const int64_t blocks = (depth + block - 1) / block;
    const std::vector<TensorId> operands = {input({rows, depth}),
                                            random_words(DType::u32, {(depth + in_word - 1) / in_word, columns}),
                                            builder_.constant(Array::random(DType::f32, {blocks, columns}, 1, 0.01)),
                                            random_words(DType::u8, {blocks, columns})};
    const auto definition = [&](const std::vector<graph::Source>& in, const ir::Indices& at) {
      const ir::Expr k = ir::range_variable("k", depth);
      const ir::Expr shift = ir::cast(DType::u32, k % 4 * 8 + k % in_word / 4 * 4);
      const ir::Expr field = binary(ir::Op::shift_right, in[1]({k / in_word, at[1]}), shift);
      const ir::Expr code = ir::cast(DType::f32, binary(ir::Op::bit_and, field, (1 << bits) - 1));
      const ir::Indices place = {k / block, at[1]};
      return ir::reduce(ir::Op::add, k, in[0]({at[0], k}) * (code - ir::cast(DType::f32, in[3](place))) * in[2](place));
    };
    return with_form(builder_.compute("matmul", DType::f32, {rows, columns}, operands, definition),
                     {"block_matmul", {{"bits", ir::Expr(bits)}, {"block", ir::Expr(block)}}});
  }

  TensorId range(int64_t count) {
    constexpr int64_t length = 2048;
    const auto definition = [&](const std::vector<graph::Source>& in, const ir::Indices& at) {
      const ir::Expr step = ir::range_variable("r", length);
      const ir::Expr value = in[0]({ir::minimum(at[1] * length + step, count - 1)});
      return ir::reduce(ir::Op::max, step, ir::maximum(ir::select(ir::equal(at[0], 0), -value, value), 0));
    };
    const TensorId x = input({count});
    return with_form(builder_.compute("range", DType::f32, {2, (count + length - 1) / length}, {x}, definition),
                     {"range", {{"length", ir::Expr(length)}}});
  }

  TensorId step_of_norm(bool is_last, const ir::Shape& pixels, int64_t group, size_t number) {
    const graph::Normalising attributes = {
        {2, 1e-5, number != 2}, sample_.type, ir::value_of(pixels[1]) / 3 + 2, number == 1};
    const TensorId x = input(pixels);
    TensorId moments = graph::part_moments(builder_, x, attributes.norm, attributes.length, group);
    if (!is_last) return moments;
    if (attributes.joined)
      moments = graph::joined_moments(builder_, moments, attributes.norm, attributes.length, pixels[1], 1);
    return graph::normalised_pixels(builder_, x, moments, attributes);
  }

  TensorId attention(int64_t queries, int64_t keys, int64_t size, bool biased) {
    const TensorId q = input({1, 2, queries, size});
    const TensorId k = input({1, 1, keys, size});
    const TensorId v = input({1, 1, keys, size});
    const auto bias = biased ? std::optional(input({queries, keys}, DType::f32)) : std::nullopt;
    return builder_.attention(q, k, v, bias, {0.2, biased});
  }

  TensorId integers(const std::vector<double>& values) {
    const TensorId given = builder_.constant(Array::of(DType::i32, {std::ssize(values)}, values));
    const TensorId copy = builder_.elementwise("copy", DType::i32, {given}, [](const auto& x) { return x[0]; });
    sample_.overrides.split.insert(builder_[copy].name);
    return copy;
  }

  /// A step with every option, a prompt that follows earlier tokens, and a plain step.
  TensorId cached_attention(size_t number) {
    const bool is_prompt = number == 1;
    const int64_t size = number == 0 ? 32 : 64;
    const TensorId q = input({is_prompt ? 1 : 3, 6, is_prompt ? 70 : 1, size});
    const graph::CacheView view = {input({3, 256, 2, 2 * size}), is_prompt ? integers({1}) : integers({2, 0, 1}),
                                   is_prompt ? integers({151}) : integers({203, 1, 64})};
    if (number > 0) return builder_.cached_attention(q, view, {.scale = 0.2});
    return builder_.cached_attention(q, view,
                                     {.scale = 0.2, .window = 90, .cap = 2, .has_bias = true, .has_sinks = true},
                                     {input({3, 6, 1, 256}, DType::f32), input({6})});
  }

  /// With the norms of its heads or without. No kernel may come before its cache, slots and counts.
  TensorId appending_attention(size_t number) {
    if (sample_.type == DType::f32) fail(ErrorKind::unsupported, "it takes 16-bit floats");
    const int64_t size = number == 0 ? 40 : 64;
    const auto given = [&](const std::vector<double>& values) {
      return builder_.constant(Array::of(DType::i32, {3}, values));
    };
    const TensorId q = input({3, 6, 1, size});
    const graph::CacheView view = {builder_.input("cache", sample_.type, {3, 256, 2, 2 * size}), given({2, 0, 1}),
                                   given({203, 1, 64})};
    graph::CachedAttention attributes = {.scale = 0.2, .window = number == 2 ? 90 : 0, .appends = true};
    std::vector<TensorId> more = {input({3, 2, 1, size}), input({3, 2, 1, size})};
    if (number == 0) {
      attributes.query_epsilon = attributes.key_epsilon = 1e-6;
      more.insert(more.end(), {input({3, 6, 1, size}), input({3, 2, 1, size})});
    }
    return builder_.cached_attention(q, view, attributes, more);
  }

  /// Integers from 0 to below `limit`, from a new input.
  TensorId integers(const ir::Shape& shape, int64_t limit) {
    return builder_.elementwise("scale", DType::i32, {input(shape, DType::f32)}, [&](const auto& x) {
      return ir::cast(DType::i32, ir::unary(ir::Op::abs, x[0]) * 65536) % ir::integer(limit, DType::i32);
    });
  }

  /// The shifts that sort each `run` keys of each row.
  TensorId shifts(TensorId keys, int64_t run) {
    const ir::Shape shape = builder_[keys].shape;
    const TensorId order = builder_.sort(builder_.reshape(keys, {ir::element_count(shape) / run, run}), run);
    const auto shift = [](const auto& in, const ir::Indices& at) { return in[0](at) - ir::cast(DType::i32, at[1]); };
    return builder_.reshape(builder_.compute("shift", DType::i32, builder_[order].shape, {order}, shift), shape);
  }

  TensorId procedure(const std::string& form, size_t number) {
    const auto pick = [&](std::array<int64_t, sample_count> sizes) { return sizes.at(number); };
    const int64_t length = pick({45, 264, 2310});
    if (form == "sort") return builder_.sort(integers({3, length}, 500), pick({45, 7, 50}));
    if (form == "scan") return builder_.scan(input({2, length, pick({37, 1, 3})}), ir::Op::add);
    if (form == "merge") {
      const TensorId keys = integers({2, length}, 500);
      return builder_.merge(keys, shifts(keys, length / 3), {length / 3, pick({0, 2, 0})});
    }
    if (form == "compaction") {
      const TensorId flags = builder_.cast(integers({3, length}, 3), DType::boolean);
      const TensorId counts = builder_.reduce(ir::Op::add, builder_.cast(flags, DType::i32), {1}, false);
      return builder_.compaction(builder_.reshape(flags, {3 * length}), counts, 2 * length);
    }
    if (form == "scatter") {
      const int64_t width = pick({1, 40, 3});
      const TensorId targets = integers({2, length}, 75);
      return builder_.scatter({input({2, 70, width}), input({2, length, width}), targets, shifts(targets, length)},
                              {number == 0 ? std::nullopt : std::optional(ir::Op::add)});
    }
    if (form == "suppression") {
      const TensorId low = builder_.cast(integers({2, 2, length}, 40), DType::f32);
      const TensorId high = builder_.binary(ir::Op::add, low, builder_.cast(integers({2, 2, length}, 20), DType::f32));
      const auto fixed = [&](DType type, const std::vector<double>& values) {
        return builder_.constant(Array::of(type, {std::ssize(values)}, values));
      };
      return builder_.suppression({builder_.concat({low, high}, 1), fixed(DType::i32, {1e6, 40}),
                                   fixed(DType::f32, {0.31}), fixed(DType::i32, {number == 0 ? 9.0 : 1e6})});
    }
    if (form == "roi_align") {
      return builder_.roi_align(
          {input({2, pick({5, 40, 16}), 9, 11}), builder_.cast(integers({6, 4}, 13), DType::f32), integers({6}, 2)},
          {pick({0, 2, 0}), number != 2, true}, {2, 3});
    }
    using enum graph::Recurrence::Cell;
    const bool resets_first = form == "reset_first_recurrence";
    const graph::Recurrence layer{resets_first ? gru : std::array{relu, lstm, gru}.at(number), number == 0};
    const int64_t units = pick({5, 40, 72});
    const int64_t batch = pick({1, 3, 2});
    const int64_t directions = pick({1, 2, 1});
    std::vector<TensorId> operands = {input({5, batch, directions, layer.gates() * units}),
                                      weight({directions, layer.gates() * units, units}), weight({directions, units}),
                                      input({layer.cell == lstm ? 2 : 1, batch, directions, units}),
                                      integers({batch}, 9)};
    if (resets_first) operands.erase(operands.begin() + 2);
    // With few steps, ties are rare.
    if (form == "rounding_recurrence") operands.push_back(builder_.constant(graph::Array::of(DType::i32, {1}, {7})));
    return builder_.recurrence(std::move(operands), layer);
  }

  TensorId custom(const script::Formula& formula, const std::vector<int64_t>& sizes) {
    const script::Problem problem = script::sample_use(formula, sample_.type, sizes);
    std::vector<TensorId> inputs;
    inputs.reserve(problem.operands.size());
    for (const script::Operand& operand : problem.operands) inputs.push_back(input(operand.shape, operand.type));
    return onnx::build_formula(builder_, formula, inputs, problem.attributes).front();
  }

  /// It is small beside the result, so that it hides no error.
  void add_epilogue(TensorId result) {
    sample_.anchor = result;
    if (is_float(builder_[result].type)) {
      const Array offsets = Array::random(DType::f32, ir::values_of(builder_[result].shape), 2, 1e-3);
      result = builder_.binary(ir::Op::add, result, builder_.constant(offsets));
    }
    builder_.output("output", result);
  }

  Sample sample_;
  graph::Builder builder_{sample_.graph};
};

}  // namespace

std::vector<Sample> samples_for(const std::string& form, const script::Registry& registry) {
  std::vector<Sample> samples;
  std::string refusal;
  for (const DType type : {DType::f32, DType::f16}) {
    for (size_t number = 0; number < SampleBuilder::sample_count; ++number) {
      try {
        samples.push_back(SampleBuilder(type).build(form, number, registry));
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::unsupported) throw;
        refusal = error.what();
      }
    }
  }
  if (samples.empty()) fail(ErrorKind::unsupported, "{} takes none of the sample problems: {}", form, refusal);
  return samples;
}

}  // namespace weft::measure
