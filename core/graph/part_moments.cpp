#include "graph/part_moments.h"

#include "ir/simplify.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;

Expr pixels_in(const Expr& part, int64_t length, const Expr& count) {
  return ir::simplify(ir::minimum(count - part * length, length));
}

/// The mean of a group of an image, and the reciprocal of its deviation.
std::pair<Expr, Expr> join(const Source& parts, const Expr& image, const Expr& group, const Norm& norm, int64_t length,
                           const Expr& count, int64_t members) {
  const auto average = [&](const auto& term) {
    const Expr part = ir::range_variable("part", parts.shape[2]);
    const Expr member = ir::range_variable("member", members);
    const Expr set = group * members + member;
    const Expr weight = ir::cast(parts.type, pixels_in(part, length, count));
    const Expr value = term(parts({0, image, part, set}), parts({1, image, part, set}));
    return ir::reduce(Op::add, {part, member}, weight * value) / ir::cast(parts.type, count * members);
  };
  const Expr mean = norm.centred ? average([](const Expr& own, const Expr&) { return own; }) : ir::real(0, parts.type);
  const Expr variance = average([&](const Expr& own, const Expr& spread) {
    return norm.centred ? spread + (own - mean) * (own - mean) : spread;
  });
  return {mean, 1 / ir::unary(Op::sqrt, ir::maximum(variance, 0) + ir::real(norm.epsilon, parts.type))};
}

}  // namespace

// A set sums the distances from its own first element, and their squares. The difference of those two moments then
// stays accurate where the mean is large.
TensorId part_moments(Builder& builder, TensorId pixels, const Norm& norm, int64_t length, int64_t channels) {
  const ir::Shape shape = builder[pixels].shape;
  const DType type = arithmetic_type(builder[pixels].type);
  const Expr& count = shape[1];
  const bool is_even = ir::provably_multiple(count, length);
  const auto definition = [&](const std::vector<Source>& in, const ir::Indices& at) {
    const Expr zero = ir::real(0, type);
    const Expr pivot = norm.centred ? in[0]({at[1], at[2] * length, at[3] * channels}) : zero;
    const auto average = [&](bool squared) {
      ir::Indices terms = {ir::range_variable("pixel", length)};
      const Expr pixel = at[2] * length + terms[0];
      const Expr channel =
          at[3] * channels + (channels > 1 ? terms.emplace_back(ir::range_variable("channel", channels)) : 0);
      const Expr distance = in[0]({at[1], is_even ? pixel : ir::minimum(pixel, count - 1), channel}) - pivot;
      const Expr term = squared ? distance * distance : distance;
      return ir::reduce(Op::add, terms, is_even ? term : ir::select(pixel < count, term, zero)) /
             ir::cast(type, pixels_in(at[2], length, count) * channels);
    };
    const Expr is_mean = ir::equal(at[0], 0);
    Expr plain = ir::select(is_mean, pivot, average(true));
    if (!norm.centred) return plain;
    // Outside the branches, the offset is summed once for both.
    const Expr offset = average(false);
    return offset * ir::select(is_mean, ir::real(1, type), -offset) + plain;
  };
  const TensorId parts = builder.compute("partial_moments", type,
                                         ir::simplify({2, shape[0], ir::ceil_div(count, length), shape[2] / channels}),
                                         {pixels}, definition);
  builder.graph().operators.back().kind =
      Reduce{"partial_moments", {{"length", length}, {"centred", ir::boolean(norm.centred)}}};
  return parts;
}

TensorId joined_moments(Builder& builder, TensorId parts, const Norm& norm, int64_t length, const Expr& count,
                        int64_t members) {
  const ir::Shape shape = builder[parts].shape;
  return builder.compute("moments", builder[parts].type, ir::simplify({2, shape[1], 1, shape[3] / members}), {parts},
                         [&](const std::vector<Source>& in, const ir::Indices& at) {
                           const auto [mean, scale] = join(in[0], at[1], at[3], norm, length, count, members);
                           return ir::select(ir::equal(at[0], 0), mean, scale);
                         });
}

TensorId normalised_pixels(Builder& builder, TensorId pixels, TensorId moments, const Normalising& attributes) {
  const ir::Shape shape = builder[pixels].shape;
  const Expr channels = ir::simplify(shape[2] / builder[moments].shape[3]);
  const auto definition = [&](const std::vector<Source>& in, const ir::Indices& at) {
    const Expr group = ir::simplify(at[2] / channels);
    const auto [mean, scale] = attributes.joined
                                   ? std::pair(in[1]({0, at[0], 0, group}), in[1]({1, at[0], 0, group}))
                                   : join(in[1], at[0], group, attributes.norm, attributes.length, shape[1], 1);
    return (in[0](at) - mean) * scale;
  };
  const TensorId result = builder.compute("normalise", attributes.type, shape, {pixels, moments}, definition);
  builder.graph().operators.back().kind = Reduce{"normalise",
                                                 {{"length", attributes.length},
                                                  {"joined", ir::boolean(attributes.joined)},
                                                  {"epsilon", ir::real(attributes.norm.epsilon)}}};
  return result;
}

}  // namespace weft::graph
