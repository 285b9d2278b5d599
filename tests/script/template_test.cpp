#include <random>

#include "script/comments.h"
#include "scripts.h"

namespace weft::script {
namespace {

const std::string tuned = head + R"(
  tune warps in [1, 4, 64]
  require warps != 1, "{warps} warp is too few for {C} columns"
  tune wide in warps == 4 ? [false, true, true] : [false]
  cost wide ? 1.5 : warps
  launch grid(R) block(32 * warps)
})";

TEST(Template, EnumeratesItsSpace) {
  const std::vector<Point> points = enumerate(template_of(tuned), rows_of());
  ASSERT_EQ(points.size(), 4);
  EXPECT_EQ(points[0].choices, (Choices{{"warps", 1}}));
  EXPECT_EQ(points[0].rejection, "1 warp is too few for 256 columns");
  EXPECT_EQ(points[1].cost, 4);
  EXPECT_EQ(points[2].choices, (Choices{{"warps", 4}, {"wide", 1}}));
  EXPECT_EQ(points[2].cost, 1.5);
  EXPECT_EQ(points[2].rejection, "");
  EXPECT_EQ(points[3].rejection, "it needs 2048 threads, and a block may have 1024");
}

TEST(Template, SurveysChoicesWithinFunctionsLoopsAndExpressions) {
  const std::string source = R"(
fn pick(most) {
  let least = most - 2
  tune inner in [least, most]
  require inner != 18, "not {inner}"
  return inner
}
fn options(n) {
  tune first in [n, 2 * n]
  return [first, first + 1]
}
)" + head + R"(
  cost 1
  tune outer in options(10)
  for i in [0, 1] {
    if i == 1 and outer != 11 {
      let sum = outer + pick(outer) + i
      cost sum
    }
  }
  launch grid(1)
})";
  std::string text;
  for (const Point& point : enumerate(template_of(source), rows_of())) {
    for (const auto& [name, value] : point.choices) text += fmt::format("{} ", value);
    text += fmt::format("= {} {};", point.cost, point.rejection);
  }
  EXPECT_EQ(
      text,
      "10 10 8 = 19 ;10 10 10 = 21 ;10 11 = 1 ;20 20 18 = 1 not 18;20 20 20 = 41 ;20 21 19 = 41 ;20 21 21 = 43 ;");
}

TEST(Template, RejectsAClusterThatTheDeviceCannotHold) {
  const Template clustered = template_of(head + "launch grid(R) block(32) cluster(8)\n}");
  Problem problem = rows_of();
  EXPECT_EQ(enumerate(clustered, problem).at(0).rejection, "");
  problem.target.max_cluster = 4;
  EXPECT_EQ(enumerate(clustered, problem).at(0).rejection, "it needs 8 blocks in a cluster, and one may have 4");
}

TEST(Template, TakesOnlyChoicesOfItsSpace) {
  const auto refusal = [](const Choices& choices) {
    return error_of([&] { instantiate(template_of(tuned), rows_of(), choices); }, ErrorKind::unsupported);
  };
  EXPECT_EQ(instantiate(template_of(tuned), rows_of(), {{"warps", 4}, {"wide", 0}}).kernel.threads, 128);
  EXPECT_EQ(refusal({{"warps", 1}}), "1 warp is too few for 256 columns");
  EXPECT_EQ(refusal({{"warps", 2}}), "k has no option 2 for `warps`");
  EXPECT_EQ(refusal({{"warps", 4}}), "k needs a choice of `wide`");
  EXPECT_EQ(refusal({{"warps", 4}, {"wide", 0}, {"old", 1}}), "k takes 2 choices, but is given 3");
}

TEST(Template, RejectsOperandsThatDoNotMatch) {
  const auto rejection = [](const std::string& x) {
    const std::string source = "kernel k(x: in " + x + ", y: out f32[R, C]) for norm on cuda { launch grid(1) }";
    return enumerate(template_of(source), rows_of()).at(0).rejection;
  };
  EXPECT_EQ(rejection("f16[R, 4 * R]"), "");
  EXPECT_EQ(rejection("f32[R, C]"), "the type of `x` is f16, not f32");
  EXPECT_EQ(rejection("T[R, R]"), "extent 1 of `x` is 256, not 64");
}

TEST(Template, RefusesAHugeSpace) {
  std::string source = head;
  for (int i = 0; i < 20; ++i) source += fmt::format("tune t{} in [1, 2, 3]\n", i);
  EXPECT_EQ(error_of([&] { enumerate(template_of(source + "launch grid(1) }"), rows_of()); }),
            "k.weft:1:1: the tuning space of `k` has more than 20000 points");
}

// The built-in registry reads a body only when it runs.
TEST(Registry, AllOfTheBuiltInFilesParse) {
  Registry registry;
  registry.load("resources/kernels");
  ASSERT_EQ(registry.templates().size(), Registry::built_in().templates().size());
  for (const Template& kernel : Registry::built_in().templates())
    EXPECT_EQ(parameter_comments(kernel), parameter_comments(*registry.find(kernel.name))) << kernel.name;
}

TEST(Registry, ReplacingAnImportChangesOnlyItsUsers) {
  Registry registry;
  registry.add("size.weft", "let threads = 32");
  registry.add("k.weft", "import \"size.weft\"\n" + head + "launch grid(1) block(threads) }");
  registry.add("other.weft", "kernel other(y: out f32[]) for norm on cpu { launch grid(1) }");
  const Registry before = registry;
  registry.add("size.weft", "let threads = 64");
  EXPECT_EQ(instantiate(*registry.find("k"), rows_of(), {}).kernel.threads, 64);
  EXPECT_EQ(instantiate(*before.find("k"), rows_of(), {}).kernel.threads, 32);
  EXPECT_NE(registry.find("k")->hash, before.find("k")->hash);
  EXPECT_EQ(registry.find("other")->hash, before.find("other")->hash);

  EXPECT_EQ(error_of([&] { registry.add("size.weft", "import \"k.weft\""); }),
            "k.weft:1:1: \"size.weft\" would import itself");
  EXPECT_EQ(error_of([&] { registry.add("a.weft", "import \"b.weft\""); }),
            "a.weft:1:1: there is no file \"b.weft\" to import");
  EXPECT_EQ(error_of([&] { registry.add("a.weft", head + "}"); }), "a.weft:1:1: k.weft already has a kernel named `k`");
  EXPECT_EQ(registry.source("size.weft"), "let threads = 64");
}

const std::string busy_kernel = R"(let lanes = 32
fn across(value, combine) {
  var v = value
  for step in [16, 8, 4, 2, 1] { v = combine(v, shuffle_xor(v, step)) }
  return v
}
)" + head + R"(tune warps in [1, 2]
  let per_lane = ceil_div(upper(C), lanes)
  require per_lane <= 64, "{upper(C)} is too long"
  cost 2.0 + f32(typical(R)) / 1e3
  launch grid(ceil_div(R, warps), 1) block(32 * warps) min_blocks(2)
  pack p: T[r: R, c: C] = x[r, c] * 2
  shared tile: T[8, 64] align 1024
  shared full: u64[1]
  if thread == 0 and not op.centred { tma_load(&tile[0, 0], tiled_map(p, [8, 64], 128), &full[0], 0, 0) }
  register row: f32[per_lane]
  for r, c in repeat(1, per_lane) * spatial(warps, lanes) on thread with slot {
    row[slot] = block.x * warps + r < R and c < C ? x[block.x * warps + r, c] : -infinity
  }
  for i in range(C / 4) { for v in vector(4) { y[0, i * 4 + v] = exp(row[v] - 0.5) } }
  y[1, (thread ^ 0x7) >> 1] = across(row[0], max)
})";

std::string mutate(std::string text, std::mt19937& random) {
  static const std::string_view pieces[] = {"0",      "-1",     "99999999999", "1.5",  "thread", "x", "y",  "T",
                                            "f64",    "true",   "[]",          "&",    "(",      "}", "\n", "\"",
                                            "return", "across", " ? 1 : ",     "\xff", ".x",     "/"};
  for (auto edits = 1 + random() % 2; edits > 0; --edits) {
    const size_t start = text.find_last_of(" ([", random() % text.size()) + 1;
    const size_t word = text.find_first_of(" ,()[]\n", start) - start;
    const size_t other = text.find_last_of(" ([", random() % text.size()) + 1;
    switch (random() % 4) {
      case 0: text.erase(start, random() % 20); break;
      case 1: text.replace(start, word, text.substr(other, text.find_first_of(" ,()[]\n", other) - other)); break;
      default: text.replace(start, word, pieces[random() % std::size(pieces)]);
    }
  }
  return text;
}

TEST(Mutation, EveryScriptCompilesOrIsRefusedWithItsPlace) {
  const Problem problem = rows_of(ir::symbol("n", {1, 200}, 50));
  ASSERT_EQ(instantiate(template_of(busy_kernel), problem, {{"warps", 2}}).kernel.threads, 64);
  std::mt19937 random(7);
  int compiled = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const std::string source = mutate(busy_kernel, random);
    try {
      Registry registry;
      registry.add("k.weft", source);
      for (const Template& schedule : registry.templates()) {
        instantiate(schedule, problem, enumerate(schedule, problem).at(0).choices);
        ++compiled;
      }
    } catch (const Error& error) {
      const bool placed = error.kind() == ErrorKind::invalid && std::string_view(error.what()).starts_with("k.weft:");
      ASSERT_TRUE(placed || error.kind() == ErrorKind::unsupported) << error.what() << "\n" << source;
    }
  }
  EXPECT_GT(compiled, 100);
}

}  // namespace
}  // namespace weft::script
