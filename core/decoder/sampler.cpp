// Sampling, without a sort. Each reduction over the vocabulary is cut into parts, so that the whole device shares it.

#include "decoder/sampler.h"

#include <functional>
#include <limits>
#include <vector>

#include "ir/random_bits.h"
#include "runtime/generator.h"

namespace weft::decoder {
namespace {

using graph::TensorId;
using ir::Expr;
using ir::Indices;
using ir::Op;
using Sources = std::vector<graph::Source>;

constexpr int64_t part_length = 1024;
constexpr double infinity = std::numeric_limits<double>::infinity();

// Top-k and top-p search for a threshold on a token's depth: how far its scaled logit lies below the peak, as an
// integer. Its step is about float32's precision for a logit, and beyond its range a token is 10¹⁴ times less likely
// than the best.
constexpr int64_t radix = 16;
constexpr int64_t depths = 1 << 24;
constexpr double depths_in_a_nat = 1 << 19;

Expr small(const Expr& value) { return ir::cast(DType::i32, value); }

/// The largest logit plus Gumbel noise is a draw from their softmax. The noise depends only on the seed, the position
/// and the token, so a sequence is the same in any batch.
Expr gumbel_noise(const Expr& seed, const Expr& position, const Expr& token) {
  const Expr key = ir::mix_bits(ir::mix_bits(cast(DType::u64, seed)) + cast(DType::u64, position) + ir::bits(1));
  const Expr bits = binary(Op::shift_right, ir::random_bits(key, token), ir::bits(33));
  // The large values come from the small fractions, which float32 resolves finely.
  const Expr fraction = (cast(DType::f32, small(bits)) + ir::real(0.5)) * ir::real(0x1p-31);
  return -unary(Op::log, -unary(Op::log1p, -ir::minimum(fraction, ir::real(1 - 0x1p-24))));
}

class Sampler {
 public:
  Sampler(graph::Builder& builder, const Expr& rows, int64_t vocabulary)
      : builder_(builder),
        rows_(rows),
        vocabulary_(vocabulary),
        parts_((vocabulary + part_length - 1) / part_length),
        logits_(builder.input("logits", DType::f32, {rows, vocabulary})) {}

  void penalise() {
    const TensorId before = builder_.input("seen", DType::boolean, {rows_, vocabulary_});
    const TensorId tokens = builder_.input("tokens", DType::i32, {rows_});
    const TensorId seen =
        compute("mark", DType::boolean, {rows_, vocabulary_}, {before, tokens},
                [](const Sources& in, const Indices& at) { return in[0](at) || equal(in[1]({at[0]}), small(at[1])); });
    const TensorId logits = compute("penalise", DType::f32, {rows_, vocabulary_}, {logits_, seen, settings()},
                                    [](const Sources& in, const Indices& at) {
                                      const Expr penalty = in[2]({at[0], runtime::setting::repetition_penalty});
                                      const Expr x = in[0](at);
                                      return select(in[1](at), select(x < 0, x * penalty, x / penalty), x);
                                    });
    builder_.output("seen", seen);
    builder_.output("logits", logits);
  }

  /// Keeps the likeliest tokens, up to and with those that reach the row's number, or its share of the probability.
  void truncate(bool by_probability) {
    const TensorId given = settings();
    const TensorId peak = reduce_parts("peak", Op::max, peaks_of(logits_));
    const auto below_peak = [](const Sources& in, const Indices& at) {
      return (in[1]({at[0]}) - in[0](at)) * in[2]({at[0], runtime::setting::inverse_temperature});
    };
    const TensorId depth = compute(
        "depth", DType::i32, {rows_, vocabulary_}, {logits_, peak, given}, [&](const Sources& in, const Indices& at) {
          return ir::minimum(small(below_peak(in, at) * ir::real(depths_in_a_nat)), small(depths - 1));
        });
    std::vector<TensorId> weighed = {depth};
    if (by_probability) {
      weighed.push_back(
          compute("weight", DType::f32, {rows_, vocabulary_}, {logits_, peak, given},
                  [&](const Sources& in, const Indices& at) { return unary(Op::exp, -below_peak(in, at)); }));
    }

    // For each row: the least depth that the threshold may still have, and the step between this round's candidates.
    TensorId range = compute("range", DType::i32, {rows_, 2}, {}, [](const Sources&, const Indices& at) {
      return small(select(equal(at[1], 0), 0, depths / radix));
    });
    TensorId first_totals = -1;
    for (int64_t step = depths / radix; step > 0; step /= radix) {
      const TensorId totals = weigh_candidates(weighed, range);
      if (first_totals < 0) first_totals = totals;
      range = compute("narrow", DType::i32, {rows_, 2}, {range, totals, first_totals, given},
                      [&](const Sources& in, const Indices& at) {
                        const Expr wanted = by_probability
                                                ? in[3]({at[0], runtime::setting::top_p}) * in[2]({at[0], radix - 1})
                                                : in[3]({at[0], runtime::setting::top_k});
                        const Expr candidate = ir::range_variable("candidate", radix - 1);
                        const Expr too_few = ir::reduce(Op::add, candidate, small(in[1]({at[0], candidate}) < wanted));
                        const Expr width = in[0]({at[0], 1});
                        return in[0]({at[0], 0}) * small(1 - at[1]) + too_few * width * small(1 - at[1]) +
                               width / radix * small(at[1]);
                      });
    }
    builder_.output("logits", compute("truncate", DType::f32, {rows_, vocabulary_}, {logits_, depth, range},
                                      [](const Sources& in, const Indices& at) {
                                        return select(in[1](at) <= in[2]({at[0], 0}), in[0](at), ir::real(-infinity));
                                      }));
  }

  /// Gives the first of the best tokens, or -1 where that is not finite.
  void choose(bool with_noise) {
    const TensorId lengths = builder_.input("lengths", DType::i32, {rows_});
    TensorId scores = logits_;
    if (with_noise) {
      const TensorId given = settings();
      scores = compute("perturb", DType::f32, {rows_, vocabulary_},
                       {logits_, given, builder_.input("seeds", DType::i64, {rows_}), lengths},
                       [](const Sources& in, const Indices& at) {
                         return in[0](at) * in[1]({at[0], runtime::setting::inverse_temperature}) +
                                in[1]({at[0], runtime::setting::noise}) *
                                    gumbel_noise(in[2]({at[0]}), in[3]({at[0]}), at[1]);
                       });
    }
    const TensorId peaks = peaks_of(scores);
    const TensorId part = compute("best_part", DType::i32, {rows_}, {peaks}, [&](const Sources& in, const Indices& at) {
      const Expr any = ir::range_variable("part", parts_);
      const Expr peak = ir::reduce(Op::max, any, in[0]({at[0], any}));
      const Expr each = ir::range_variable("part", parts_);
      const Expr is_best = equal(in[0]({at[0], each}), peak) && unary(Op::abs, peak) < ir::real(infinity);
      return ir::reduce(Op::min, each, select(is_best, small(each), small(parts_)));
    });
    const TensorId best =
        compute("best_token", DType::i32, {rows_}, {scores, peaks, part}, [&](const Sources& in, const Indices& at) {
          const Expr chosen = ir::minimum(ir::maximum(cast(DType::index, in[2](at)), 0), parts_ - 1);
          return over_part(Op::min, chosen, small(vocabulary_), [&](const Expr& token) {
            return select(equal(in[0]({at[0], token}), in[1]({at[0], chosen})), small(token), small(vocabulary_));
          });
        });
    const TensorId tokens = builder_.elementwise("choose", DType::i32, {best, part}, [&](const std::vector<Expr>& x) {
      return select(x[1] < parts_, x[0], small(-1));
    });
    builder_.output("tokens", tokens);
    builder_.output("lengths", builder_.elementwise("extend", DType::i32, {lengths, tokens},
                                                    [](const auto& x) { return x[0] + small(x[1] >= 0); }));
  }

 private:
  TensorId settings() { return builder_.input("settings", DType::f32, {rows_, runtime::setting::count}); }

  TensorId compute(const std::string& label, DType type, ir::Shape shape, std::vector<TensorId> inputs,
                   const graph::Definition& definition) {
    builder_.set_origin({}, label);
    return builder_.compute(label, type, std::move(shape), std::move(inputs), definition);
  }

  Expr over_part(Op combine, const Expr& part, const Expr& nothing,
                 const std::function<Expr(const Expr&)>& term) const {
    const Expr offset = ir::range_variable("token", std::min(part_length, vocabulary_));
    const Expr token = part * part_length + offset;
    return ir::reduce(combine, offset, select(token < vocabulary_, term(token), nothing));
  }

  TensorId peaks_of(TensorId scores) {
    return compute("part_peaks", DType::f32, {rows_, parts_}, {scores}, [&](const Sources& in, const Indices& at) {
      return over_part(Op::max, at[1], ir::real(-infinity), [&](const Expr& token) { return in[0]({at[0], token}); });
    });
  }

  TensorId reduce_parts(const std::string& name, Op combine, TensorId parts) {
    builder_.set_origin({}, name);
    return builder_.reduce(combine, parts, {builder_[parts].shape.size() - 1}, false);
  }

  /// For each candidate threshold of the range, the weight of the tokens within it. `inputs` are the depths, and the
  /// weights unless each is 1.
  TensorId weigh_candidates(std::vector<TensorId> inputs, TensorId range) {
    inputs.push_back(range);
    const TensorId parts =
        compute("weigh", DType::f32, {rows_, radix, parts_}, inputs, [&](const Sources& in, const Indices& at) {
          const Expr end = in.back()({at[0], 0}) + small(at[1] + 1) * in.back()({at[0], 1});
          return over_part(Op::add, at[2], ir::real(0), [&](const Expr& token) {
            return select(in[0]({at[0], token}) < end, in.size() > 2 ? in[1]({at[0], token}) : ir::real(1), 0);
          });
        });
    return reduce_parts("totals", Op::add, parts);
  }

  graph::Builder& builder_;
  Expr rows_;
  int64_t vocabulary_;
  int64_t parts_;
  TensorId logits_;
};

}  // namespace

void build_sampler(graph::Builder& builder, std::string_view entry, const Expr& rows, int64_t vocabulary) {
  Sampler sampler(builder, rows, vocabulary);
  if (entry == "penalise") return sampler.penalise();
  if (entry == "top_k" || entry == "top_p") return sampler.truncate(entry == "top_p");
  sampler.choose(entry == "draw");
}

}  // namespace weft::decoder
