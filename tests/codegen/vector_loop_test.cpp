#include <gtest/gtest.h>

#include <random>

#include "codegen/harness.h"

namespace weft::codegen::test {
namespace {

using ir::Expr;

constexpr int64_t size = 61;

/// Random vector loops of edges, gathers and branches, whose accesses are inside their buffers only where guarded.
class RandomKernel {
 public:
  RandomKernel(unsigned seed, int64_t lanes) : random_(seed), lanes_(lanes) {
    kernel = make_kernel({x_, flags_, places_}, {}, size / lanes + 2);
    for (int64_t i = 0; i < size; ++i) {
      memory[x_].push_back({.real = static_cast<double>(pick(19) - 9)});
      memory[flags_].push_back({.integer = pick(2)});
      memory[places_].push_back({.integer = pick(size + 20) - 10});
    }
    for (int i = 0; i < 6; ++i) add_loops();
  }

  ir::Kernel kernel;
  Memory memory;

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  static Expr inside(const Expr& index) { return index >= 0 && index < size; }

  Expr index(int depth) {
    switch (pick(depth > 0 ? 7 : 6)) {
      case 0: return kernel.block[0] * 9 - 3;
      case 1: return position_ * 2;
      case 2: return size - position_;
      case 3: return position_ + (pick(9) - 4);
      case 4: return position_ - lanes_;
      case 5: return position_;
      default: return ir::cast(DType::index, guarded(places_, depth - 1, ir::integer(0, DType::i32)));
    }
  }

  Expr guarded(const ir::Buffer& buffer, int depth, const Expr& otherwise) {
    const Expr place = index(depth);
    return ir::select(inside(place), ir::load(buffer, {place}), otherwise);
  }

  Expr condition(int depth) {
    switch (pick(depth > 0 ? 6 : 3)) {
      case 0: return index(depth) < pick(size);
      case 1: return position_ >= lanes_ * pick(4);
      case 2: return guarded(flags_, depth, ir::boolean(false));
      case 3: return value(depth - 1) < value(depth - 1);
      case 4: return condition(depth - 1) && condition(depth - 1);
      default: return !(condition(depth - 1) || condition(depth - 1));
    }
  }

  Expr value(int depth) {
    switch (pick(depth > 0 ? 7 : 3)) {
      case 0: return known_[pick(std::ssize(known_))];
      case 1: return ir::cast(DType::f32, index(depth));
      case 2: return guarded(x_, depth, ir::real(-1));
      case 3: return value(depth - 1) + value(depth - 1);
      case 4: return guarded(x_, depth, value(depth - 1));
      case 5: {
        const Expr shared = value(depth - 1);
        return ir::select(condition(depth - 1), shared + shared, value(depth - 1)) - shared;
      }
      default: return ir::select(condition(depth - 1), value(depth - 1), value(depth - 1));
    }
  }

  Expr start_loop() {
    Expr lane = ir::range_variable("v", lanes_);
    position_ = kernel.block[0] * lanes_ + lane;
    known_ = {ir::real(2)};
    return lane;
  }

  void add_loops() {
    const ir::Buffer tile = ir::make_buffer("tile", DType::f32, {lanes_}, ir::Scope::registers);
    const ir::Buffer out = ir::make_buffer("out", DType::f32, {size});
    kernel.globals.push_back({out, true});
    memory[out].assign(size, {.real = 1000});
    kernel.body.push_back({ir::Declare{tile}});

    Expr lane = start_loop();
    ir::Block body = {store(tile, lane, value(1))};
    known_.push_back(ir::load(tile, {lane}));
    body.push_back({ir::If{condition(1), {store(tile, lane, value(1))}, {store(tile, lane, value(0))}}});
    kernel.body.push_back({ir::For{lane, ir::Loop::vector, body}});

    lane = start_loop();
    const Expr place = ir::variable("place", DType::index);
    const Expr loaded = ir::variable("loaded", DType::f32);
    body = {{ir::Let{loaded, ir::load(x_, {place}) + ir::load(tile, {lane})}}};
    known_ = {loaded, ir::load(x_, {place}), ir::load(out, {place})};
    body.push_back(store(out, place, value(2) + loaded));
    body.push_back({ir::If{condition(1), {store(out, place, value(1))}, {}}});
    body = {{ir::Let{place, pick(3) == 0 ? size - position_ : position_ - pick(2)}}, {ir::If{inside(place), body, {}}}};
    kernel.body.push_back({ir::For{lane, ir::Loop::vector, body}});
  }

  std::mt19937 random_;
  int64_t lanes_;
  ir::Buffer x_ = ir::make_buffer("x", DType::f32, {size});
  ir::Buffer flags_ = ir::make_buffer("flags", DType::boolean, {size});
  ir::Buffer places_ = ir::make_buffer("places", DType::i32, {size});
  Expr position_;
  std::vector<Expr> known_;
};

void check(unsigned seed, int64_t lanes, const Target& target) {
  const RandomKernel random(seed, lanes);
  const Memory expected = interpret(random.kernel, random.memory);
  const Memory found = execute(random.kernel, target, random.memory);
  for (size_t g = 3; g < random.kernel.globals.size(); ++g) {
    const ir::Buffer& out = random.kernel.globals[g].buffer;
    for (size_t i = 0; i < size; ++i) {
      ASSERT_EQ(found.at(out)[i].real, expected.at(out)[i].real)
          << "seed " << seed << ", " << lanes << " lanes of " << target.architecture << ", global " << g << " at " << i;
    }
  }
}

TEST(VectorLoop, RandomLoopsMatchTheirScalarMeaningOnTheCpu) {
  unsigned seed = 0;
  for (const Target& target : host_levels()) check(++seed, target.vector_bytes / 4, target);
  for (const int64_t lanes : {3, 8, 16}) check(++seed, lanes, host_cpu());
}

TEST(VectorLoop, RandomLoopsMatchTheirScalarMeaningInCuda) {
  unsigned seed = 100;
  for (const int64_t lanes : {1, 2, 3, 4, 4, 6, 8, 8}) check(++seed, lanes, typical_gpu("sm_90"));
}

/// `y = max(x + bias, 0)` in halves, over rows of `pitch` of which 50 are used.
ir::Kernel bias_and_relu(int64_t pitch, const std::string& name = "x") {
  const ir::Buffer x = ir::make_buffer(name, DType::f16, {10 * pitch});
  const ir::Buffer bias = ir::make_buffer("bias", DType::f32, {56});
  const ir::Buffer y = ir::make_buffer("y", DType::f16, {10 * pitch});
  ir::Kernel kernel = make_kernel({x, bias}, {y}, 10);
  kernel.globals[1].constant = true;
  kernel.threads = 7;
  kernel.thread = ir::range_variable("thread", kernel.threads);
  const Expr lane = ir::range_variable("v", 8);
  const Expr column = kernel.thread * 8 + lane;
  const Expr place = kernel.block[0] * pitch + column;
  const Expr sum = ir::cast(DType::f32, ir::load(x, {place})) + ir::load(bias, {column});
  const ir::Statement result = store(y, place, ir::cast(DType::f16, ir::maximum(sum, ir::real(0))));
  kernel.body = {{ir::Perform{ir::call("wait_for_inputs", DType::boolean, {})}},
                 {ir::For{lane, ir::Loop::vector, {{ir::If{column < 50, {result}, {}}}}}}};
  return kernel;
}

bool contains(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

TEST(Cuda, UsesWideAccessesAndKeepsActivationsCoherent) {
  const std::optional<std::string> ptx = compile_to_ptx(bias_and_relu(56), typical_gpu("sm_90"));
  if (!ptx) GTEST_SKIP() << "NVRTC is not installed";
  for (const char* part : {".target sm_90a", "ld.global.v4.", "ld.global.nc.v4.", "st.global.v4.", "cvt.rn.f16x2.f32",
                           "max.NaN.f32", ".maxntid 7"}) {
    EXPECT_TRUE(contains(*ptx, part)) << part << " is not in\n" << *ptx;
  }
  for (const char* part : {".local", "ld.global.nc.u16", "ld.global.nc.b16"})
    EXPECT_FALSE(contains(*ptx, part)) << part;
}

TEST(Cuda, NarrowsAccessesToWhatIsProvablyAligned) {
  const Target gpu = typical_gpu("sm_90");
  EXPECT_TRUE(contains(emit_cuda(bias_and_relu(56), gpu).text, "(uint4*)&y"));
  EXPECT_TRUE(contains(emit_cuda(bias_and_relu(52), gpu).text, "(uint2*)&y"));
  EXPECT_TRUE(contains(emit_cuda(bias_and_relu(50), gpu).text, "(u32*)&y"));
  EXPECT_FALSE(contains(emit_cuda(bias_and_relu(51), gpu).text, "*)&y"));
}

TEST(Source, DependsOnTheKernelAloneAndHoldsNoForeignText) {
  const Target gpu = typical_gpu("sm_90");
  const Source source = emit_cuda(bias_and_relu(56), gpu);
  EXPECT_EQ(source.text, emit_cuda(bias_and_relu(56), gpu).text);
  EXPECT_NE(source.entry, emit_cuda(bias_and_relu(64), gpu).entry);
  EXPECT_FALSE(contains(source.text, "erf"));
  EXPECT_TRUE(contains(emit_cuda(bias_and_relu(56, "9*/ ENTRY\n#if"), gpu).text, "const f16* entry_if_0,"));
}

}  // namespace
}  // namespace weft::codegen::test
