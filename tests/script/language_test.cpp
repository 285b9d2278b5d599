#include "scripts.h"

namespace weft::script {
namespace {

/// A compile-time value, as a `require` prints it.
std::string value(const std::string& term, const Problem& problem = rows_of()) {
  return enumerate(template_of(head + "require false, \"{" + term + "}\"\n}"), problem).at(0).rejection;
}

TEST(Language, ComputesAtCompileTime) {
  const std::pair<const char*, const char*> cases[] = {
      {"1 + 2 * 3 << 1 | 1", "15"},
      {"[-7 / 2, -7 % 2, 7.0 / 2]", "[-4, 1, 3.5]"},
      {"0xF0 & 0x3C ^ 1", "49"},
      {"not 1 > 2 and 2 >= 2 or 1 / 0 == 0", "true"},
      {"T == f16 ? size_of(T) : undefined", "2"},
      {"[min(3, 1, 2), max(1, 2.5), ceil_div(7, 2), round_up(7, 4), abs(-3), pow(2, 10), sqrt(16)]",
       "[1, 2.5, 4, 8, 3, 1024, 4]"},
      {"(1.0 + 1e-12 - 1.0) > 0", "true"},
      {"[index(2.9), bitcast(u32, 1.0), u64(1) << 63]", "[2, 1065353216, 9223372036854775808]"},
      {"[len([1, 2, 3]), [4, 5][1], device.capability, op.epsilon, op.centred]", "[3, 5, 90, 0.5, true]"},
      {"(repeat(2, 1) * spatial(4, 32)).shape", "[8, 32]"},
      {"task_of(repeat(2, 1) * spatial(4, 32), 70, 1)", "[6, 6]"},
      {"task_of(spatial(4, 32), 128 + 33)", "[1, 1]"},
      {"-infinity < -1e300", "true"},
  };
  for (const auto& [term, expected] : cases) EXPECT_EQ(value(term), expected) << term;
}

TEST(Language, ReasonsAboutSymbolicExtents) {
  EXPECT_EQ(value("[is_fixed(R), is_fixed(C), upper(C), typical(C), divides(8, C), divides(16, C)]",
                  rows_of(ir::symbol("n", {1, 100}, 10) * 8)),
            "[true, false, 800, 80, true, false]");
}

TEST(Language, SubstitutesIndexArithmeticAndBindsTheRest) {
  EXPECT_EQ(residue("let c = thread * 2\nlet v = x[0, c]\ny[0, c] = v * v + 1"),
            "let v = x[0, thread * 2] | y[0, thread * 2] = f32(v) * f32(v) + 1.0");
  EXPECT_EQ(residue("var i = 1\nlet j = i\ni += 1\ny[0, j] = 0"),
            "register i: index[1] | i[0] = 1 | let j = i[0] | i[0] = i[0] + 1 | y[0, j] = 0.0");
}

TEST(Language, AddsNothingToALimitThatMayFill32Bits) {
  const std::string text = residue("let limit = index(i32(x[0, 0]))\nif thread - 5 <= limit { y[0, 0] = 1 }");
  EXPECT_NE(text.find("if i64(thread - 5) <= i64(limit) {"), std::string::npos) << text;
}

TEST(Language, DecidesConditionsFromRanges) {
  EXPECT_EQ(residue("for i in unroll(2) { if i * 128 + thread < C { y[0, i] = 1 } else { undefined() } }"),
            "for i in unroll(2) { | y[0, i] = 1.0 | }");
  EXPECT_EQ(residue("if thread >= 128 { undefined() } else if thread < 32 { y[0, 0] = 1 }"),
            "if thread < 32 { | y[0, 0] = 1.0 | }");
}

TEST(Language, InlinesFunctionsAndClosures) {
  EXPECT_EQ(residue(R"(
    fn power(v, n) { if n == 1 { return v }; return v * power(v, n - 1) }
    fn twice(f) { for i in each(2) { f(i) } }
    let row = 5
    fn put(i) { y[row, i] = power(f32(thread), i + 1) }
    let row = 6
    twice(put))"),
            "let v = f32(thread) | y[5, 0] = v | let v_2 = f32(thread) | y[5, 1] = v_2 * v_2");
}

TEST(Language, EvaluatesFromLeftToRight) {
  EXPECT_EQ(residue("var a = 1.0\nfn bump() { a += 1; return a }\ny[0, 0] = a + bump()"),
            "register a: f32[1] | a[0] = 1.0 | let operand = a[0] | a[0] = a[0] + 1.0 | y[0, 0] = operand + a[0]");
  EXPECT_EQ(residue("var i = 0\nfn bump() { i += 1; return 2.0 }\ny[i, 0] = max(f32(i), bump())"),
            "register i: index[1] | i[0] = 0 | let operand = i[0] | let operand_2 = f32(i[0]) | i[0] = i[0] + 1 | "
            "y[operand, 0] = max(operand_2, 2.0)");
}

TEST(Language, RunsOnlyTheChosenSide) {
  EXPECT_EQ(residue("y[0, 0] = thread < 9 ? x[0, thread] : 0"), "y[0, 0] = f32(thread < 9 ? x[0, thread] : 0.0)");
  EXPECT_EQ(residue("if thread < 9 and x[0, thread] > 0 { y[0, 0] = 1 }"),
            "if thread < 9 ? 0.0 < f32(x[0, thread]) : false { | y[0, 0] = 1.0 | }");
  const std::string square = "fn square(v) { return v * v }\n";
  EXPECT_EQ(residue(square + "y[0, 0] = thread < 9 ? square(x[0, thread]) : 0"),
            "register chosen: f32[1] | if thread < 9 { | let v = x[0, thread] | chosen[0] = f32(v) * f32(v) | "
            "} else { | chosen[0] = 0.0 | } | y[0, 0] = chosen[0]");
  EXPECT_EQ(residue(square + "for v in vector(4) { y[0, v] = v < 3 ? square(x[0, v]) : 0 }"),
            "for v in vector(4) { | y[0, v] = v < 3 ? f32(x[0, v]) * f32(x[0, v]) : 0.0 | }");
}

TEST(Language, LoopsOverAWorkersTasks) {
  const std::string tasks = "for c in spatial(128) * repeat(2) on thread with s { y[s, c] = 0 }";
  EXPECT_EQ(residue(tasks), "for task in unroll(2) { | y[task, thread * 2 + task] = 0.0 | }");
  const MappingUse use = launched(tasks).mappings.at(0);
  EXPECT_EQ(use.text, "spatial(128) * repeat(2)");
  EXPECT_EQ(use.source.line, 3);
  EXPECT_EQ(use.owners.at(5), 2);
  EXPECT_EQ(launched("let r, c = task_of(spatial(2, 64), thread)").mappings.at(0).owners.at(65), 65);
  EXPECT_EQ(residue("for c in spatial(32) on thread { y[0, c] = 0 }"),
            "if thread < 32 { | y[0, thread % 32] = 0.0 | }");
}

TEST(Language, PassesArgumentsToIntrinsics) {
  EXPECT_EQ(residue("y[0, 0] = 1 + shuffle_xor(x[0, 0], 1)"),
            "let shuffle_xor = shuffle_xor(f32(x[0, 0]), 1) | y[0, 0] = 1.0 + shuffle_xor");
  EXPECT_EQ(residue("register s: f32[4]\nwgmma(&s[0], 1, 2, thread > 0, 8, T, false)\nfinish(&y[0, 0], 0, 1)"),
            "register s: f32[4] | wgmma(&s[0], 1, 2, 0 < thread, 8, 9, false) | finish(&y[0, 0], 0.0, 1)");
  EXPECT_EQ(
      residue("shared t: T[8, 64]\nshared b: u64[1]\ntma_load(&t[0, 0], tiled_map(x, [8, 64], 128), &b[0], 1, 2)"),
      "tma_load(&t[0, 0], x_map, &b[0], 1, 2)");
}

TEST(Language, LaysOutSharedMemory) {
  const ir::Kernel kernel = launched("shared a: u8[3]\nshared b: f32[5]\nshared c: T[8] align 1024").kernel;
  EXPECT_EQ(kernel.shared.at(1).offset, 16);
  EXPECT_EQ(kernel.shared.at(2).offset, 1024);
  EXPECT_EQ(kernel.shared_bytes, 1040);
  EXPECT_TRUE(error_of([] { launched("shared a: f32[256, 256]"); }, ErrorKind::unsupported)
                  .starts_with("it needs 262144 bytes of shared memory"));
}

TEST(Language, PacksAreDefinitionsOverAxes) {
  const Instance instance = launched(
      "fn twice(v) { return v + v }\npack w: f32[c: C, r: 70] = r < R ? twice(x[r, c]) : 0\n"
      "let m = tiled_map(w, [8, 4], 0)");
  EXPECT_EQ(ir::to_string(instance.packs.at(0).body), "i1 < 64 ? f32(x[i1, i0]) + f32(x[i1, i0]) : 0.0");
  EXPECT_EQ(instance.kernel.tensor_maps.at(0).source, instance.packs[0].buffer);
}

TEST(Language, StatementsKnowTheirLines) {
  const ir::Block body = launched("fn f() {\nsync_threads()\nreturn 1\n}\ny[0, 0] = f()").kernel.body;
  EXPECT_EQ(*body.at(0).source.file, "k.weft");
  EXPECT_EQ(body.at(0).source.line, 4);
  EXPECT_EQ(body.at(1).source.line, 7);
}

TEST(Language, ReportsMistakesAtTheirPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {"y[0, 0] = 1 + z", "3:15: `z` is not defined"},
      {"y[0] = 1", "3:1: `y` has 2 dimensions, but is given 1 indices"},
      {"y[0, 0] += 1", "3:1: `y` is an `out` operand, which is never read"},
      {"x[0, 0] = 1", "3:1: `x` can only be read"},
      {"y[0, 0] = x[0, 0] * thread", "3:19: f16 and index do not mix: convert one, as in `f16(x)`"},
      {"let a = 1\na = 2", "4:1: `a` is not a `var`"},
      {"for i in unroll(thread) {}",
       "3:10: this loop's extent must be an integer that is known at compile time, but is a run-time value of type "
       "index"},
      {"for i in vector(4) { sync_warp() }", "3:22: a `vector` loop holds only `let`, stores and `if`"},
      {"fn f() { if thread < 3 { return } }\nf()",
       "3:26: `return` may stand only under conditions and loops of compile time (called from k.weft:4:1)"},
      {"tune a in [1]", "3:1: `tune` cannot follow `launch`"},
      {"pack w: T[i: 4] = x[block.x, i]",
       "3:1: `w` is defined apart from any kernel, so it cannot depend on `block_x`"},
      {"let a = 9223372036854775807 + 1", "3:29: the result for 9223372036854775807 and 1 does not fit in 64 bits"},
      {"register r: f32[1]\nbarrier_arrive(&r[0])",
       "4:1: `barrier` of `barrier_arrive` must be an address in shared memory, but is an address"},
      {"let a = 1\n+ 2", "4:1: expected a value, but found `+`"},
      {"let a = 1 < 2 < 3", "3:15: comparisons do not chain: join them with `and`"},
      {"let a = 12ab", "3:9: `12ab` is not a number"},
      {"let a = $", "3:9: `$` has no meaning in Weft Script"},
      {"require false, \"a {nope}\"", "3:20: `nope` is not defined"},
  };
  for (const auto& [body, expected] : cases) {
    EXPECT_EQ(error_of([text = body] { launched(text); }), std::string("k.weft:") + expected);
  }
}

TEST(Language, StopsRunawayScripts) {
  const auto says = [](const std::string& body, const std::string& cause) {
    const std::string message = error_of([&] { launched(body); });
    EXPECT_NE(message.find(cause), std::string::npos) << message;
  };
  says("fn f(n) { return f(n + 1) }\nf(0)", "calls are nested more than 100 deep");
  says("fn f(n) { if n > 0 { f(n - 1); f(n - 1) } }\nf(60)", "the script has named more than");
  says("for i in each(1000) { for j in each(1000) { sync_warp() } }", "at most 200000 statements");
  says("let a = " + std::string(5000, '(') + "1" + std::string(5000, ')'), "nested more than 100 deep");
  std::string sum = "let a = 1";
  for (int i = 0; i < 5000; ++i) sum += " + 1";
  says(sum, "nested more than 100 deep");
}

}  // namespace
}  // namespace weft::script
