#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <regex>

#include "pipeline/text_model.h"
#include "support/file.h"

// For each pass, a model that needs it: the kernels that result, the pass's record, and the numbers. The import
// leaves no dead code, so `remove_dead_code` is tested on a built graph, in tests/passes.

namespace weft::test {
namespace {

struct PassCase {
  std::string pass;
  std::string graph;
  std::string groups;
  std::string record;  ///< Words of the sentence that the pass leaves.
  passes::Precision precision = passes::Precision::model;
  std::map<std::string, onnx::Extent> ranges;
  void (*set_up)(TextModel&) = nullptr;
};

void on_the_cpu(TextModel& model) { model.target = host_cpu(); }

std::ostream& operator<<(std::ostream& stream, const PassCase& test) { return stream << test.graph; }

std::string normalised_matmul(int rows) {
  return fmt::format(R"((float16[{}, 128] x, float16[128] w_gain, float16[128, 128] w) => (float y) {{
      h = MatMul(x, w) n = LayerNormalization(h, w_gain) y = MatMul(n, w) }})",
                     rows);
}

const std::vector<PassCase> cases = {
    {"inline_scalars", "(float[4, 8] x) => (float y) <float c = {3}> { y = Mul(x, c) }", "mul",
     "written into its code"},
    {"share_common_subexpressions", "(float[4, 8] x) => (float y) { a = Softmax(x) b = Softmax(x) y = Add(a, b) }",
     "softmax_add", "`b`"},
    {"fold_constants", "(float[4, 8] x, float[8] w) => (float y) { e = Exp(w) y = Add(x, e) }", "add", "`e`"},
    {"compose_index_maps", "(float[4, 8] x) => (float y) { t = Transpose(x) back = Transpose(t) y = Relu(back) }",
     "relu", "`back` equals `x`"},
    {"recognise_norms", R"((float[4, 8] x) => (float y) <float epsilon = {0.01}> {
        mean = ReduceMean<axes = [-1]>(x) d = Sub(x, mean) s = Mul(d, d) v = ReduceMean<axes = [-1]>(s)
        g = Add(v, epsilon) r = Sqrt(g) y = Div(d, r) })",
     "norm", "a layer norm of `x`"},
    {"recognise_attention", R"((float[1, 2, 8, 16] q, float[1, 2, 16, 8] k, float[1, 2, 8, 16] v) => (float y)
        <float scale = {0.25}> { s = MatMul(q, k) t = Mul(s, scale) p = Softmax(t) y = MatMul(p, v) })",
     "attention", "attention"},
    {"reorder_group_norms",
     R"((float[1, 8, 4, 4] x, float[8, 8, 1, 1] w, float[2] w_scale, float[2] w_bias) => (float y)
        <int64[3] groups = {1, 2, 64}, int64[4] image = {1, 8, 4, 4}> {
          h = Conv(x, w) g = Reshape(h, groups) n = InstanceNormalization(g, w_scale, w_bias) y = Reshape(n, image) })",
     "conv norm_mul_add", "pixel by pixel"},
    {"reduce_strength", "(float[4, 1] x, float[1, 8] w) => (float y) { y = MatMul(x, w) }", "mul", "nothing to sum"},
    {"fold_scales",
     "(float[4, 8] x, float[8, 8] w, float[8] w_scale) => (float y) { h = MatMul(x, w) y = Mul(h, w_scale) }", "matmul",
     "folded into the weight"},
    {"merge_siblings", R"((float[4, 8] x, float[8, 16] w, float[8, 8] w2) => (float y) {
        a = MatMul(x, w) b = MatMul(x, w2) t = Transpose(a) y = MatMul(t, b) })",
     "matmul matmul", "replaces the 2 that read"},
    {"widen_convolutions",
     "(float[1, 3, 16, 16] x, float[8, 3, 4, 4] w) => (float y) { y = Conv<strides = [2, 2]>(x, w) }",
     "space_to_depth conv", "too few for tensor cores"},
    {"split_concatenations",
     fmt::format("(float[3] x) => (float y) {{ y = Concat<axis = 0>({} x) }}", repeated(69, "x,")), "concat concat",
     "70 parts"},
    {"assign_precision", "(float[4, 8] x, float[8, 8] w) => (float y) { y = MatMul(x, w) }", "cast matmul", "f16",
     passes::Precision::fp16},
    {"rejoin_slices", R"((float[4, 8] x) => (float y) {
        h = Softmax(x) a, b = Split<axis = 1>(h) e = Exp(a) y = Concat<axis = 1>(a, b, e) })",
     "softmax exp_concat", "takes that tensor whole"},
    {"fold_upsampling", R"((float[1, 8, 4, 4] x, float[8, 8, 3, 3] w) => (float y) <float[4] scales = {1, 1, 2, 2}> {
        u = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)
        y = Conv<pads = [1, 1, 1, 1]>(u, w) })",
     "conv_transpose", "transposed"},
    {"split_reductions", "(float[1, 70000] x) => (float y) { y = ReduceMax<axes = [1]>(x) }",
     "partial_reduce_max reduce_max", "parts"},
    {"find_key_spans",
     R"((float[1, 1, 16, 8] q, float[1, 1, 8, 384] k, float[1, 1, 384, 8] v, float[1, 1, 16, 384] mask)
        => (float y) { s = MatMul(q, k) t = Add(s, mask) p = Softmax(t) y = MatMul(p, v) })",
     "key_spans attention", "skips the keys that the mask `mask` hides"},
    {"split_procedures", "(float[1, 16384] x) => (float y) <int64[1] k = {3}> { y, at = TopK(x, k) }",
     "sort_key sort positions sort gather_cast_gather", "few, long rows"},
    {"hoist_invariants",
     R"((float[n, 8] x, float[8] h, float[8, 8] w) => (float y) {
        y = Scan<num_scan_inputs = 1, body = step (float[8] s, float[8] row) => (float[8] t) {
          same = MatMul(h, w) t = Sum(s, row, same) }>(h, x) })",
     "matmul add",
     "same` is the same in every iteration",
     passes::Precision::model,
     {{"n", {0, 1000, 5}}}},
    {"join_reads", "(bool[100] a, bool[100] b) => (int64 y, int64 z) { y = NonZero(a) z = NonZero(b) }",
     "count_cast count_cast concat compact indices compact indices", "waits once"},
    {"multiply_codes", R"((float[4, 32] x, int8[32, 8] w) => (float y) <float step = {0.0625}, int8 zero = {0}> {
        a = QuantizeLinear(x, step, zero) c = DequantizeLinear(a, step, zero)
        d = DequantizeLinear(w, step, zero) y = MatMul(c, d) })",
     "quantise matmul_rescale", "codes of i8 and i8"},
    {"share_ranges", R"((float[64, 256] x) => (float y) {
        q, step, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, step, zero) })",
     "range scale_zero_point quantise dequantise", "found in one pass"},
    {"simplify_quantisers", R"((float[4, 8] x) => (float y) <float step = {0.0625}, int8 zero = {0}> {
        a = QuantizeLinear(x, step, zero) b = DequantizeLinear(a, step, zero)
        c = QuantizeLinear(b, step, zero) y = DequantizeLinear(c, step, zero) })",
     "quantise_dequantise", "`c`"},
    {"note_stray_quantisers", R"((float[4, 8] x) => (float y) <float step = {0.0625}> {
        h = Abs(x) q = QuantizeLinear(h, step) d = DequantizeLinear(q, step) y = Softmax(d) })",
     "abs_quantise softmax", "`q` costs more than it saves"},
    {"keep_codes", R"((int64[3] ids, int8[512, 32] w) => (float y) <float step = {0.0625}> {
        table = DequantizeLinear(w, step) y = Gather(table, ids) })",
     "widen_gather", "stays quantised"},
    {"keep_filter_codes", R"((float[1, 64, 3, 3] x, int8[32, 64, 3, 3] w) => (float y) <float step = {0.0625}> {
        filter = DequantizeLinear(w, step) y = Conv(x, filter) })",
     "conv", "stays quantised"},
    {"form_linears", normalised_matmul(4), "matmul norm_matmul", "runs inside the matmul", passes::Precision::fp16},
    {"fold_norms", normalised_matmul(64), "matmul norm_matmul_mul", "is folded into `w`", passes::Precision::fp16},
    {"fuse_appends",
     decoder_text(),
     "cast_gather matmul cached_attention matmul_cast",
     "writes the new token to the cache itself",
     passes::Precision::fp16,
     {},
     as_step},
    {"bound_codes",
     R"((float[4, 32] x, int8[32, 16] w) => (int32 y) <float step = {0.0625}, int8 zero = {0}> {
        r = Relu(x) q = QuantizeLinear(r, step, zero) y = MatMulInteger(q, w) })",
     "relu_quantise matmul",
     "has only 7 bits",
     passes::Precision::model,
     {},
     on_the_cpu},
    {"multiply_blocks",
     R"((float[2, 64] x, uint8[16, 2, 16] w, float[16, 2] w_scales) => (float y) {
        y = com.microsoft.MatMulNBits<K = 64, N = 16, bits = 4, block_size = 32, accuracy_level = 4>(x, w, w_scales) })",
     "matmul",
     "integer dot products",
     passes::Precision::model,
     {},
     [](TextModel& model) {
       on_the_cpu(model);
       std::vector<double> counting(512);
       std::iota(counting.begin(), counting.end(), 0);
       std::vector<double> signs(128);  // These lose nothing when they are rounded to integers.
       for (size_t i = 0; i < signs.size(); ++i) signs[i] = static_cast<double>(i * i % 7 % 3) - 1;
       model.values = {{"w", graph::Array::of(DType::u8, {16, 2, 16}, counting)},
                       {"x", graph::Array::of(DType::f32, {2, 64}, signs)}};
     }},
    {"nest_concatenations", R"((float[1, 8, 4, 4] x, float[8, 8, 1, 1] w, float[8, 8, 1, 1] w1, float[8, 16, 1, 1] w2,
        float[8, 24, 1, 1] w3, float[8, 32, 1, 1] w4) => (float y) {
          a = Conv(x, w) b = Conv(a, w1) ab = Concat<axis = 1>(a, b) c = Conv(ab, w2) abc = Concat<axis = 1>(a, b, c)
          d = Conv(abc, w3) dabc = Concat<axis = 1>(d, a, b, c) y = Conv(dabc, w4) })",
     "conv conv conv conv conv", "`abc` has all the parts of an earlier concatenation"},
    {"narrow_masks", R"((float[2, 2, 8, 16] q, float[2, 2, 16, 8] k, float[2, 2, 8, 16] v, float[2, 1, 1, 8] padding)
        => (float y) <float[8, 1] rows = {2, 2, 2, 2, 2, 2, 2, 2}> {
          mask = Mul(padding, rows) s = MatMul(q, k) t = Add(s, mask) p = Softmax(t) y = MatMul(p, v) })",
     "attention", "All rows of the mask `mask` are equal"},
    {"slice_early", R"((float[2, 8, 16] x, float[16, 16] w) => (float y) <int64 first = {0}> {
        h = MatMul(x, w) s = Softmax(h) y = Gather<axis = 1>(s, first) })",
     "matmul softmax", "`h` is computed at only 1 of 8 positions"},
    {"sum_pixels",
     R"((float[1, 8, 128, 256] x, float[32, 8, 1, 1] w) => (float y) {
        h = Conv(x, w) y = GlobalAveragePool(h) })",
     "cast conv mean",
     "takes its sums from the epilogue",
     passes::Precision::fp16,
     {},
     [](TextModel& model) {
       model.overrides.choices = {{"sum_pixels", {{"y", true}}}};
     }},
    {"separate_outputs", "(float[4] x) => (float y) { y = Identity(x) }", "copy", "is a copy of `x`"},
};

class EachPass : public testing::TestWithParam<PassCase> {};

TEST_P(EachPass, GivesItsKernelsAndKeepsTheNumbers) {
  const PassCase& test = GetParam();
  TextModel model(test.graph, test.precision);
  model.ranges = test.ranges;
  if (test.set_up != nullptr) test.set_up(model);
  model.options.capability = model.target.capability;
  EXPECT_EQ(model.groups(), test.groups);
  EXPECT_NE(model.changes(test.pass).find(test.record), std::string::npos) << model.changes(test.pass);
  EXPECT_LT(model.error(), test.precision == passes::Precision::model ? 1e-5 : 2e-3);
}

INSTANTIATE_TEST_SUITE_P(Passes, EachPass, testing::ValuesIn(cases), [](const auto& info) { return info.param.pass; });

TEST(Passes, EachHasACaseHereAndALineInTheManual) {
  const std::string pipeline = read_file("core/passes/pipeline.cpp");
  const std::string manual = read_file("docs/passes.md");
  const std::regex applied(R"re(apply\("(\w+)")re");
  int found = 0;
  for (std::sregex_iterator each(pipeline.begin(), pipeline.end(), applied), end; each != end; ++each, ++found) {
    const std::string pass = (*each)[1];
    EXPECT_TRUE(pass == "remove_dead_code" || std::ranges::count(cases, pass, &PassCase::pass) > 0) << pass;
    EXPECT_NE(manual.find("`" + pass + "`"), std::string::npos) << pass;
  }
  EXPECT_GE(found, std::ssize(cases));
}

TEST(RecogniseNorms, FindsOneOverTheChannelsOfAnImage) {
  const TextModel model(
      R"((float[2, 8, 5, 3] x, float[16, 8, 1, 1] w, float[8, 16, 1, 1] w2) => (float y) <float epsilon = {0.01}> {
      h = Conv(x, w) mean = ReduceMean<axes = [1]>(h) d = Sub(h, mean) s = Mul(d, d) v = ReduceMean<axes = [1]>(s)
      g = Add(v, epsilon) r = Sqrt(g) n = Div(d, r) y = Conv(n, w2) })");
  EXPECT_EQ(model.groups(), "conv norm conv");
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(RecogniseNorms, DoesNotCentreByAMeanOverOtherDimensions) {
  const TextModel model(R"((float[2, 4, 4] x) => (float y) <float epsilon = {0.01}> {
      mean = ReduceMean<axes = [1, 2]>(x) d = Sub(x, mean) s = Mul(d, d) v = ReduceMean<axes = [1]>(s)
      g = Add(v, epsilon) r = Sqrt(g) y = Div(d, r) })");
  EXPECT_EQ(model.groups(), "mean rms_norm");
  EXPECT_LT(model.error(), 1e-5);
}

TEST(RecogniseAttention, FindsHeadsThatAreFoldedIntoTheBatch) {
  const TextModel model(
      R"((float[6, 8, 16] q, float[6, 16, 8] k, float[6, 8, 16] v, float[6, 1, 8] slopes, float[2, 1, 8, 8] mask)
      => (float y) <int64[4] apart = {2, 3, 8, 8}, int64[3] folded = {6, 8, 8}> {
        s = MatMul(q, k) biased = Add(s, slopes) heads = Reshape(biased, apart) t = Add(heads, mask) p = Softmax(t)
        flat = Reshape(p, folded) y = MatMul(flat, v) })");
  EXPECT_EQ(model.groups(), "attention");
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(RecogniseAttention, TakesAScaleOfAnySignForEachHead) {
  const TextModel model(R"((float[2, 3, 8, 16] q, float[2, 3, 16, 8] k, float[2, 3, 8, 16] v) => (float y)
      <float[3, 1, 1] scales = {0.5, -0.25, 0}> { s = MatMul(q, k) t = Mul(s, scales) p = Softmax(t) y = MatMul(p, v) })");
  EXPECT_EQ(model.groups(), "attention");
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(NarrowMasks, SeesThroughAConditionThatHoldsForEveryRow) {
  for (const int least : {0, 1}) {
    TextModel model(
        fmt::format(R"((float[1, 2, n, 16] q, float[1, 2, 16, 8] k, float[1, 2, 8, 16] v, float[8] padding) => (float y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 least = {{{}}}, int64[1] last = {{1}}, float none = {{0}}> {{
          shape = Shape(q) count = Gather(shape, two) positions = Range(zero, count, one) rows = Unsqueeze(positions, last)
          counts = GreaterOrEqual(rows, least) mask = Where(counts, padding, none)
          s = MatMul(q, k) t = Add(s, mask) p = Softmax(t) y = MatMul(p, v) }})",
                    least));
    model.ranges["n"] = {1, 50, 6};
    EXPECT_EQ(model.changes("narrow_masks").empty(), least == 1);
    EXPECT_LT(model.error(), 1e-5);
  }
}

TEST(NarrowMasks, KeepsAMaskWhoseLastRowDiffers) {
  TextModel model(
      R"((float[1, 2, 4, 16] q, float[1, 2, 16, 8] k, float[1, 2, 8, 16] v, float[1, 1, 1, 8] padding) => (float y)
      <float[4, 1] rows = {2, 2, 2, 3}> {
        mask = Mul(padding, rows) s = MatMul(q, k) t = Add(s, mask) p = Softmax(t) y = MatMul(p, v) })");
  EXPECT_EQ(model.changes("narrow_masks"), "");
  EXPECT_LT(model.error(), 1e-5);
}

/// A post-norm block, whose first matmul sees the rows flattened.
TextModel post_norm_block(const std::string& joins) {
  TextModel model(
      fmt::format(R"((float16[2, 40, 128] x, float16[128] w_gain, float16[128] w_shift, float16[128, 64] w_up,
        float16[64, 128] w_down, float16[128] w_bias, float16[128, 128] w)
        => (float y) <int64[2] flat = {{80, 128}}, int64[3] whole = {{2, 40, 64}}> {{
          first = MatMul(x, w) h = Add(first, x) n = LayerNormalization(h, w_gain, w_shift)
          rows = Reshape(n, flat) up = MatMul(rows, w_up)
          r = Relu(up) back = Reshape(r, whole) down = MatMul(back, w_down) biased = Add(w_bias, down) y = {}(biased, n) }})",
                  joins),
      passes::Precision::fp16);
  model.options.capability = model.target.capability;
  return model;
}

TEST(FoldNorms, LeavesNoKernelForANormThatAResidualReadsToo) {
  TextModel model = post_norm_block("Add");
  EXPECT_EQ(model.groups(), "matmul_add norm_matmul_add_relu matmul_add");
  EXPECT_LT(model.error(), 2e-3);
  model.overrides.split_all = true;
  EXPECT_NE(model.groups().find("moments"), std::string::npos) << model.groups();
  EXPECT_LT(model.error(), 2e-3);
}

TEST(FoldNorms, KeepsANormThatFollowsNoMatmulUnlessItIsChosen) {
  TextModel model(R"((float16[64, 128] x, float16[128] w_gain, float16[128, 128] w) => (float y) {
      h = Abs(x) n = LayerNormalization(h, w_gain) y = MatMul(n, w) })",
                  passes::Precision::fp16);
  model.options.capability = model.target.capability;
  EXPECT_EQ(model.groups(), "norm_mul matmul");
  model.overrides.choices = {{"fold_norms", {{"y", true}}}};
  EXPECT_EQ(model.groups(), "abs row_sums norm_matmul_mul");
  EXPECT_LT(model.error(), 2e-3);
}

TEST(FindKeySpans, TakesAShortMaskOnlyIfItIsAConstantThatHides) {
  TextModel model(R"((float[1, 1, 64, 8] q, float[1, 1, 8, 64] k, float[1, 1, 64, 8] v, float[1, 1, 64, 64] w_mask)
      => (float y) { s = MatMul(q, k) t = Add(s, w_mask) p = Softmax(t) y = MatMul(p, v) })");
  EXPECT_EQ(model.changes("find_key_spans"), "");
  std::vector<double> causal(4096);
  for (size_t i = 0; i < causal.size(); ++i) causal[i] = i % 64 > i / 64 ? -1e9 : 0;
  model.values["w_mask"] = graph::Array::of(DType::f32, {1, 1, 64, 64}, causal);
  EXPECT_NE(model.changes("find_key_spans"), "");
  EXPECT_EQ(model.groups(), "attention");
  EXPECT_LT(model.error_on_both(), 1e-5);
}

TEST(SumPixels, GivesANormItsMomentsWhereTheMeanIsLarge) {
  TextModel model(
      R"((float[2, 8, 129, 128] x, float[32, 8, 1, 1] w, float[32] w_bias, float[32] w_gain, float[32] w_shift)
      => (float y) { h = Conv(x, w, w_bias) y = InstanceNormalization(h, w_gain, w_shift) })",
      passes::Precision::fp16);
  model.options.capability = model.target.capability;
  model.deviations["w_bias"] = 4;
  const graph::Graph plain = model.optimised();
  for (const graph::Tensor& tensor : plain.tensors) model.overrides.choices["sum_pixels"][tensor.name] = true;
  EXPECT_EQ(model.groups(), "cast conv_add partial_moments moments normalise_mul_add");
  EXPECT_NE(model.changes("sum_pixels"), "");
  EXPECT_LT(model.error(), 3e-3);
}

TEST(FoldNorms, NeverSumsTheRowsOfAGatedMatmul) {
  const std::string gate = "s = Abs(h) p, q = Split<axis = 1>(s) z = Mul(p, q) ";
  const std::string norm = "n = LayerNormalization(h, w_gain) y = MatMul(n, w2) ";
  for (const std::string& nodes : {gate + norm, norm + gate}) {
    TextModel model(
        "(float16[40, 64] x, float16[64, 64] w, float16[64] w_gain, float16[64, 32] w2) => (float y, float z) {"
        "h = MatMul(x, w) " +
            nodes + "}",
        passes::Precision::fp16);
    model.options.capability = model.target.capability;
    EXPECT_NE(model.groups().find("norm_matmul"), std::string::npos) << model.groups();
    EXPECT_LT(model.error(), 2e-3) << model.groups();
  }
}

TEST(FoldNorms, KeepsANormThatAnythingElseReads) {
  const TextModel model = post_norm_block("Mul");
  EXPECT_EQ(model.groups(), "matmul_add norm_mul_add matmul_relu matmul_add_mul");
  EXPECT_LT(model.error(), 2e-3);
}

}  // namespace
}  // namespace weft::test
