#include "script/attributes.h"
#include "scripts.h"

namespace weft::script {
namespace {

Application applied(const std::string& source, const std::vector<Operand>& inputs,
                    const std::map<std::string, ir::Expr>& attributes = {}) {
  Registry registry;
  registry.add("f.weft", source);
  return apply(registry.formulas().at(0), inputs, attributes);
}

const std::string pooling = R"(let lanes = 1024 / device.l1_bytes
operator a.Pool(x: in T[...R, C], sums: out T[...R, C / op.size], peak: out f64[]) with size: index, scale = 0.5 {
  require C % op.size == 0, "{C} is no multiple of {op.size}"
  sums[r, c] = op.scale * sum(k: op.size, x[r, c * op.size + k])
  peak[] = max(r: R, c: C, x[r, c])
})";

TEST(Formula, GivesShapesAndDefinitions) {
  const Application result = applied(pooling, {{DType::f16, {ir::symbol("n", {1, 9}, 2), 3, 8}}}, {{"size", 4}});
  EXPECT_EQ(ir::to_string(result.input_shapes.at(0)), "[n * 3, 8]");
  const Application::Output& sums = result.outputs.at(0);
  EXPECT_EQ(sums.type, DType::f16);
  EXPECT_EQ(ir::to_string(sums.full_shape), "[n, 3, 2]");
  EXPECT_EQ(ir::to_string(sums.body), "0.5 * reduce_add(k < 4: $0[i0, i1 * 4 + k])");
  EXPECT_EQ(ir::to_string(result.outputs.at(1).body), "f64(reduce_max(r < n * 3: reduce_max(c < 8: $0[r, c])))");
  EXPECT_EQ(result.attributes.at("scale").as_real(), 0.5);
}

TEST(Formula, RefusesOtherInputsAndAttributes) {
  const auto refusal = [](const std::vector<Operand>& inputs, const std::map<std::string, ir::Expr>& attributes) {
    return error_of([&] { applied(pooling, inputs, attributes); }, ErrorKind::unsupported);
  };
  const Operand x = {DType::f32, {8}};
  EXPECT_EQ(refusal({x}, {}), "its formula needs the attribute `size`");
  EXPECT_EQ(refusal({x}, {{"size", 3}}), "8 is no multiple of 3");
  EXPECT_EQ(refusal({x}, {{"size", ir::real(2)}}), "its attribute `size` is a float, and its formula takes index");
  EXPECT_EQ(refusal({x}, {{"size", 2}, {"axis", 0}}), "its formula has no attribute `axis`");
  EXPECT_EQ(refusal({x, x}, {{"size", 2}}), "it has 2 inputs, and its formula takes 1");
  EXPECT_EQ(refusal({Operand{}}, {{"size", 2}}), "for its formula, `x` has 0 dimensions, not 2");

  const std::string add = "operator Add2(a: in T[...N], b: in T[...N], c: out T[...N]) { c[i] = a[i] + b[i] }";
  EXPECT_EQ(error_of(
                [&] {
                  applied(add, {{DType::f32, {2, 3}}, {DType::f32, {3, 2}}});
                },
                ErrorKind::unsupported),
            "for its formula, `b` begins with [3, 2], not [2, 3]");
}

TEST(Formula, TakesLists) {
  const std::string filter = R"(operator Filter(x: in T[N], y: out T[N + op.pads[0] + op.pads[1] - K + 1])
      with taps: f32[K], pads = [0, 0], signs: index[2] {
    y[i] = sum(k: K, op.taps[k] * x[i + k - op.pads[0]])
  })";
  const auto with = [&](const std::map<std::string, std::vector<ir::Expr>>& lists, Attributes attributes = {}) {
    for (const auto& [name, elements] : lists) add_list(attributes, name, elements);
    return applied(filter, {{DType::f32, {8}}}, attributes);
  };
  const std::vector<ir::Expr> taps = {ir::real(0.5), 2, ir::real(4)};
  const Application result = with({{"taps", taps}, {"signs", {1, -1}}});
  EXPECT_EQ(ir::to_string(result.outputs.at(0).shape), "[6]");
  EXPECT_EQ(find_list(result.attributes, "pads").value().size(), 2);
  EXPECT_EQ(ir::to_string(with({{"taps", taps}, {"signs", {1, 1}}, {"pads", {2, 1}}}).outputs.at(0).shape), "[9]");

  const auto refusal = [](const std::function<void()>& action) { return error_of(action, ErrorKind::unsupported); };
  EXPECT_EQ(refusal([&] {
              with({{"taps", taps}, {"signs", {1}}});
            }),
            "for its formula, the length of `signs` is 1, not 2");
  EXPECT_EQ(refusal([&] {
              with({{"taps", taps}}, {{"signs", 1}});
            }),
            "its formula takes a list for the attribute `signs`");
  EXPECT_EQ(refusal([&] {
              with({{"taps", taps}, {"signs", taps}});
            }),
            "its attribute `signs` is a float, and its formula takes index");
  EXPECT_EQ(refusal([&] { with({{"axes", {}}}); }), "its formula has no attribute `axes`");
}

TEST(Formula, ReportsMistakesAtTheirPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "1:1: nothing defines `y`"},
      {"y[0] = 1", "2:1: a formula defines an output as `y[i, j] = ...`, with a name for each coordinate"},
      {"y[i] = 1; y[i] = 2", "2:11: `y` is defined twice"},
      {"y[i] = sum(k: i + 1, x[k])", "2:12: this extent may depend only on the operands' shapes"},
      {"y[i] = f32(device.processors)",
       "2:1: `y` is defined apart from any kernel, so it cannot depend on `device.processors`"},
      {"var a = 0", "2:1: this needs a run-time statement, which cannot stand in a formula"},
      {"tune a in [1]", "2:1: `tune` may stand only in a kernel"},
      {"}\nkernel k(y: out f32[N]) for F on cpu {",
       "3:1: a kernel needs the same inputs as F, and that must have one output"},
      {"}\nkernel k(y: out f32[N]) for sofmax on cpu {",
       "3:1: `sofmax` is neither a built-in form nor an `operator` of this file or its imports"},
  };
  for (const auto& [body, expected] : cases) {
    const std::string source = fmt::format("operator F(x: in T[N], y: out T[N]) {{\n{}\n}}", body);
    EXPECT_EQ(error_of([&] { applied(source, {{DType::f32, {5}}}); }), std::string("f.weft:") + expected);
  }
}

}  // namespace
}  // namespace weft::script
