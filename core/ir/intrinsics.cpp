#include "ir/intrinsics.h"

#include <algorithm>

#include "support/error.h"

namespace weft::ir {
namespace {

using enum ParameterKind;

Parameter scalar(std::string_view name, std::optional<DType> type = DType::index) { return {name, value, type}; }

Parameter run(std::string_view name, DType type, Access access, int length) {
  return {name, registers, type, access, length};
}

Intrinsic dot_of_bytes(std::string_view name) {
  return {.name = name,
          .parameters = {scalar("sum", DType::i32), scalar("unsigned_bytes", DType::u32),
                         scalar("signed_bytes", DType::u32)},
          .ptx = "dp4a.u32.s32 $r, $1, $2, $0;",
          .least_capability = 0,
          .result = Result::as_first_argument,
          .has_effect = false};
}

std::vector<Intrinsic> make_table() {
  constexpr int anywhere = 0;
  constexpr int ampere = 80;
  constexpr int ada = 89;
  constexpr int hopper = 90;
  const Parameter barrier = {"barrier", shared_address};
  const Parameter to = {"to", shared_address};
  const Parameter from = {"from", shared_address};
  const Parameter map = {"map", tensor_map};
  const Parameter corner = {"coordinates", coordinates};
  const Parameter half = {"T", half_type};
  const Parameter byte = {"T", byte_type};
  const Parameter threads = {"threads", ParameterKind::constant};
  const Parameter pending = {"pending", ParameterKind::constant};
  const Parameter n = {"n", ParameterKind::constant};
  const Parameter link = {"link", ParameterKind::constant};
  const Parameter transpose_b = {"transpose_b", ParameterKind::constant};
  const Parameter accumulate = scalar("accumulate", DType::boolean);
  const Parameter wide_sum = {"sum", registers, DType::f32, Access::update, 0, 4, 2};
  const Parameter narrow_sum = run("sum", DType::f32, Access::update, 4);
  const Parameter a_fragment = run("a", DType::u32, Access::read, 4);
  const Parameter b_fragment = run("b", DType::u32, Access::read, 2);
  const Parameter matrices = run("to", DType::u32, Access::write, 4);
  const auto real = [](std::string_view name) { return scalar(name, DType::f32); };
  const auto word = [](std::string_view name) { return scalar(name, DType::u32); };
  return {
      {"sync_threads", {}, "bar.sync 0;"},
      {"sync_warp", {}, "bar.warp.sync -1;"},
      {"sync_named", {scalar("id"), threads}, "bar.sync $0, $1;"},
      {"arrive_named", {scalar("id"), threads}, "bar.arrive $0, $1;"},
      {.name = "ballot",
       .parameters = {scalar("flag")},
       .ptx = "{ .reg .pred p; setp.ne.b32 p, $0, 0; vote.sync.ballot.b32 $r, p, -1; }",
       .result = Result::u32},
      {.name = "shuffle_xor",
       .parameters = {scalar("value", {}), scalar("mask")},
       .ptx = "shfl.sync.bfly.b32 $r, $0, $1, 31, -1;",
       .result = Result::as_first_argument},
      {.name = "shuffle",
       .parameters = {scalar("value", {}), scalar("lane")},
       .ptx = "shfl.sync.idx.b32 $r, $0, $1, 31, -1;",
       .result = Result::as_first_argument},
      {.name = "elect",
       .ptx = "{ .reg .pred p; elect.sync _|p, -1; selp.u32 $r, 1, 0, p; }",
       .least_capability = hopper,
       .result = Result::u32},

      {.name = "wait_for_inputs", .ptx = "griddepcontrol.wait;", .least_capability = anywhere, .ignored_below = hopper},
      {.name = "launch_next",
       .ptx = "griddepcontrol.launch_dependents;",
       .least_capability = anywhere,
       .ignored_below = hopper},

      {"barrier_init", {barrier, scalar("count")}, "mbarrier.init.shared::cta.b64 [$0], $1;", hopper},
      {"barrier_arrive", {barrier}, "mbarrier.arrive.shared::cta.b64 _, [$0];", hopper},
      {"barrier_expect", {barrier, scalar("bytes")}, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", hopper},
      {"barrier_wait",
       {barrier, scalar("parity")},
       "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }",
       hopper},
      {"barrier_arrive_remote",
       {barrier, scalar("rank")},
       "{ .reg .b32 a; mapa.shared::cluster.u32 a, $0, $1; mbarrier.arrive.shared::cluster.b64 _, [a]; }",
       hopper},
      {"fence_async", {}, "fence.proxy.async.shared::cta;", hopper},
      {"fence_barrier_init", {}, "fence.mbarrier_init.release.cluster;", hopper},

      {"tma_load",
       {to, map, barrier, corner},
       "cp.async.bulk.tensor.$#d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {$3}], [$2];",
       hopper},
      {"tma_load_multicast",
       {to, map, barrier, scalar("mask"), corner},
       "{ .reg .b16 m; cvt.u16.u32 m, $3; "
       "cp.async.bulk.tensor.$#d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
       "[$0], [$1, {$4}], [$2], m; }",
       hopper},
      {"tma_load_im2col",
       {to, map, barrier, scalar("n"), scalar("h"), scalar("w"), scalar("c"), scalar("offset_h"), scalar("offset_w")},
       "{ .reg .b16 h, w; cvt.u16.u32 h, $7; cvt.u16.u32 w, $8; "
       "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
       "[$0], [$1, {$6, $5, $4, $3}], [$2], {w, h}; }",
       hopper},
      {"tma_prefetch", {map, corner}, "cp.async.bulk.prefetch.tensor.$#d.L2.global [$0, {$1}];", hopper},
      {"prefetch_map", {map}, "prefetch.tensormap [$0];", hopper},

      {"wgmma",
       {wide_sum, scalar("a", DType::u64), scalar("b", DType::u64), accumulate, n, half, transpose_b},
       "{ .reg .pred p; setp.ne.b32 p, $3, 0; "
       "wgmma.mma_async.sync.aligned.m64n$4k16.f32.$5.$5 {$0}, $1, $2, p, 1, 1, 0, $6; }",
       hopper,
       hopper},
      {"wgmma_registers",
       {wide_sum, a_fragment, scalar("b", DType::u64), accumulate, n, half, transpose_b},
       "{ .reg .pred p; setp.ne.b32 p, $3, 0; "
       "wgmma.mma_async.sync.aligned.m64n$4k16.f32.$5.$5 {$0}, {$1}, $2, p, 1, 1, $6; }",
       hopper,
       hopper},
      {"wgmma_int8",
       {{"sum", registers, DType::i32, Access::update, 0, 4, 2},
        scalar("a", DType::u64),
        scalar("b", DType::u64),
        accumulate,
        n,
        byte},
       "{ .reg .pred p; setp.ne.b32 p, $3, 0; wgmma.mma_async.sync.aligned.m64n$4k32.s32.$5.s8 {$0}, $1, $2, p; }",
       hopper,
       hopper},
      {"wgmma_fp8",
       {wide_sum, scalar("a", DType::u64), scalar("b", DType::u64), accumulate, n},
       "{ .reg .pred p; setp.ne.b32 p, $3, 0; "
       "wgmma.mma_async.sync.aligned.m64n$4k32.f32.e4m3.e4m3 {$0}, $1, $2, p, 1, 1; }",
       hopper,
       hopper},
      {"wgmma_fence", {}, "wgmma.fence.sync.aligned;", hopper, hopper},
      {"wgmma_commit", {}, "wgmma.commit_group.sync.aligned;", hopper, hopper},
      {"wgmma_wait", {pending}, "wgmma.wait_group.sync.aligned $0;", hopper, hopper},
      {"pin_registers", {{"first", registers, {}, Access::update, 0, 1}, {"count", ParameterKind::constant}}, ""},

      {"cluster_arrive", {}, "barrier.cluster.arrive;", hopper},
      {"cluster_arrive_relaxed", {}, "barrier.cluster.arrive.relaxed;", hopper},
      {"cluster_wait", {}, "barrier.cluster.wait;", hopper},
      {"store_remote",
       {to, scalar("rank"), real("x"), real("y"), real("z"), real("w")},
       "{ .reg .b32 a; mapa.shared::cluster.u32 a, $0, $1; st.shared::cluster.v4.f32 [a], {$2, $3, $4, $5}; }",
       hopper},
      {"send_remote",
       {to, barrier, scalar("rank"), real("x"), real("y"), real("z"), real("w")},
       "{ .reg .b32 a, b; mapa.shared::cluster.u32 a, $0, $2; mapa.shared::cluster.u32 b, $1, $2; "
       "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [a], {$3, $4, $5, $6}, [b]; }",
       hopper},
      {"grow_registers", {n}, "setmaxnreg.inc.sync.aligned.u32 $0;", hopper, hopper},
      {"shrink_registers", {n}, "setmaxnreg.dec.sync.aligned.u32 $0;", hopper, hopper},

      {"copy_async",
       {to, {"from", global_address}, scalar("bytes")},
       "cp.async.cg.shared.global [$0], [$1], 16, $2;",
       ampere},
      {"load_words", {matrices, {"from", global_address}}, "ld.global.v4.u32 {$0}, [$1];"},
      // The last bit of `y` says that the pair is there. A wait of many seconds can only be a deadlock.
      {"post",
       {{"to", global_address}, real("x"), real("y")},
       "{ .reg .b64 w; mov.b64 w, {$1, $2}; or.b64 w, w, 0x100000000; st.relaxed.gpu.global.b64 [$0], w; }"},
      {"collect",
       {run("to", DType::f32, Access::write, 2), {"from", global_address}},
       "{ .reg .pred p; .reg .b64 w; .reg .b32 n; mov.b32 n, 0; again: add.s32 n, n, 1; setp.eq.s32 p, n, 0x4000000; "
       "@p trap; ld.relaxed.gpu.global.b64 w, [$1]; setp.eq.b64 p, w, 0; @p bra again; xor.b64 w, w, 0x100000000; "
       "mov.b64 {$0}, w; }"},
      {"copy_commit", {}, "cp.async.commit_group;", ampere},
      {"copy_wait", {pending}, "cp.async.wait_group $0;", ampere},
      {"load_matrices", {matrices, from}, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0}, [$1];", ampere},
      {"load_matrices_transposed",
       {matrices, from},
       "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {$0}, [$1];",
       ampere},
      {"mma",
       {narrow_sum, a_fragment, b_fragment, half},
       "mma.sync.aligned.m16n8k16.row.col.f32.$3.$3.f32 {$0}, {$1}, {$2}, {$0};",
       ampere},
      {"mma_narrow",
       {narrow_sum, run("a", DType::u32, Access::read, 2), run("b", DType::u32, Access::read, 1), half},
       "mma.sync.aligned.m16n8k8.row.col.f32.$3.$3.f32 {$0}, {$1}, {$2}, {$0};",
       ampere},
      {"mma_tf32",
       {narrow_sum, a_fragment, b_fragment},
       "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {$0}, {$1}, {$2}, {$0};",
       ampere},
      {"mma_int8",
       {run("sum", DType::i32, Access::update, 4), a_fragment, b_fragment, byte},
       "mma.sync.aligned.m16n8k32.row.col.s32.$3.s8.s32 {$0}, {$1}, {$2}, {$0};",
       ampere},
      {"mma_fp8",
       {narrow_sum, a_fragment, b_fragment},
       "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {$0}, {$1}, {$2}, {$0};",
       ada},
      dot_of_bytes("dot_bytes"),
      dot_of_bytes("dot_small_bytes"),
      {.name = "dot_eight_bytes",
       .parameters = {scalar("sum", DType::i32), scalar("unsigned_bytes", DType::u32),
                      scalar("signed_bytes", DType::u32), scalar("more_unsigned", DType::u32),
                      scalar("more_signed", DType::u32)},
       .ptx = "{ .reg .s32 t; dp4a.u32.s32 t, $1, $2, $0; dp4a.u32.s32 $r, $3, $4, t; }",
       .least_capability = anywhere,
       .result = Result::as_first_argument,
       .has_effect = false},
      {.name = "dot_halves",
       .parameters = {scalar("sum", DType::i32), scalar("signed_halves", DType::u32),
                      scalar("signed_bytes", DType::u16)},
       .ptx = "dp2a.lo.s32.s32 $r, $1, $2, $0;",
       .least_capability = anywhere,
       .result = Result::as_first_argument,
       .has_effect = false},
      {.name = "load_word",
       .parameters = {from},
       .ptx = "ld.shared.u32 $r, [$0];",
       .least_capability = anywhere,
       .result = Result::u32},

      {.name = "pack_pair",
       .parameters = {half, real("low"), real("high")},
       .ptx = "cvt.rn.$0x2.f32 $r, $2, $1;",
       .least_capability = ampere,
       .result = Result::u32,
       .has_effect = false},
      {.name = "fma_pair",
       .parameters = {half, word("a"), word("b"), word("c")},
       .ptx = "fma.rn.$0x2 $r, $1, $2, $3;",
       .least_capability = ampere,
       .result = Result::u32,
       .has_effect = false},
      {.name = "and_or",
       .parameters = {word("a"), word("b"), word("c")},
       .ptx = "lop3.b32 $r, $0, $1, $2, 0xEA;",
       .result = Result::u32,
       .has_effect = false},
      {.name = "to_tf32",
       .parameters = {real("x")},
       .ptx = "cvt.rna.tf32.f32 $r, $0;",
       .least_capability = ampere,
       .result = Result::u32,
       .has_effect = false},
      {.name = "exp2",
       .parameters = {real("x")},
       .ptx = "ex2.approx.ftz.f32 $r, $0;",
       .least_capability = anywhere,
       .result = Result::f32,
       .has_effect = false},
      {.name = "reciprocal",
       .parameters = {real("x")},
       .ptx = "rcp.approx.ftz.f32 $r, $0;",
       .result = Result::f32,
       .has_effect = false},
      {"prefetch", {{"element", global_address}}, "prefetch.L2 [$0];", anywhere},
      {.name = "prefetch_bytes",
       .parameters = {{"first", global_address}, scalar("bytes")},
       .ptx = "cp.async.bulk.prefetch.L2.global [$0], $1;",
       .ignored_below = hopper},

      {"fetch_weights", {{"element", output}, scalar("slot")}, std::nullopt, anywhere},
      {"fetch", {{"element", output}, scalar("slot")}, std::nullopt, anywhere},
      {"prefetch_inputs", {{"element", output}}, std::nullopt, anywhere},
      {"finish", {{"element", output}, scalar("value", {}), scalar("slot")}, std::nullopt, anywhere},
      {"finish_and_keep",
       {{"element", output},
        scalar("value", {}),
        scalar("slot"),
        {"kept", ParameterKind::registers, DType::f32, Access::write, 1}},
       std::nullopt},
      {"fetch_link", {link, scalar("channel"), scalar("slot")}, std::nullopt},
      {"finish_link",
       {link,
        real("value"),
        real("side"),
        scalar("slot"),
        {"result", ParameterKind::registers, DType::f32, Access::write, 1}},
       std::nullopt},
      {"store_statistic", {scalar("position"), scalar("value", DType::f32)}, std::nullopt},
  };
}

/// How a value of some type passes into inline PTX.
struct CudaType {
  std::string_view name;
  char constraint;
};

CudaType cuda_type(DType type) {
  switch (type) {
    case DType::f32: return {"float", 'f'};
    case DType::u32: return {"unsigned", 'r'};
    case DType::u64: return {"unsigned long long", 'l'};
    default: return {"int", 'r'};
  }
}

void append(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

int64_t constant_of(const Expr& argument) {
  const std::optional<int64_t> number = argument.as_integer();
  ensure(number.has_value(), "an intrinsic's argument must be a constant");
  return number.value_or(0);
}

/// Builds the device function around one instruction. Whatever changes its text is in its name.
class Wrapper {
 public:
  Wrapper(const Intrinsic& intrinsic, const Expr& call, const std::vector<std::string>& texts)
      : intrinsic_(intrinsic), call_(call), texts_(texts), name_(fmt::format("weft_{}", intrinsic.name)) {
    if (intrinsic.result != Result::none) result_ = add_operand(outputs_, "=", cuda_type(call->type), "result");
    // Inline PTX numbers its outputs before its inputs.
    placeholders_.resize(intrinsic.parameters.size());
    for (const bool outputs : {true, false}) {
      for (size_t i = 0; i < intrinsic.parameters.size(); ++i) {
        if ((intrinsic.parameters[i].access != Access::read) == outputs) placeholders_[i] = bind(i);
      }
    }
  }

  CudaCall finish() const {
    const bool returns = intrinsic_.result != Result::none;
    const std::string_view type = returns ? cuda_type(call_->type).name : "void";
    std::string body = intrinsic_.has_effect
                           ? fmt::format("  asm volatile(\"{}\" : {} : {} : \"memory\");\n", ptx(), outputs_, inputs_)
                           : fmt::format("  asm(\"{}\" : {} : {});\n", ptx(), outputs_, inputs_);
    if (returns) body = fmt::format("  {} result;\n{}  return result;\n", type, body);
    if (intrinsic_.ignored_below > 0) {
      body = fmt::format("#if __CUDA_ARCH__ >= {}0\n{}#endif\n", intrinsic_.ignored_below, body);
    }
    return {fmt::format("__device__ __forceinline__ {} {}({}) {{\n{}}}\n", type, name_, parameters_, body),
            fmt::format("{}({})", name_, arguments_)};
  }

 private:
  std::string add_operand(std::string& list, std::string_view modifier, CudaType type, std::string_view text) {
    append(list, fmt::format("\"{}{}\"({})", modifier, type.constraint, text));
    return fmt::format("%{}", operand_count_++);
  }

  void add_parameter(std::string_view type, std::string_view name, size_t position) {
    append(parameters_, fmt::format("{} {}", type, name));
    append(arguments_, texts_[position]);
  }

  std::string add_input(CudaType type, std::string_view name, size_t position) {
    add_parameter(type.name, name, position);
    return add_operand(inputs_, "", type, name);
  }

  std::string specialise(std::string text) {
    name_ += "_" + text;
    return text;
  }

  std::string bind_run(const Parameter& parameter, size_t position) {
    const DType element = call_->args[position]->buffer->type;
    if (!parameter.type) specialise(std::string(name_of(element)));
    add_parameter(fmt::format("{}*", cuda_type(element).name), parameter.name, position);
    const bool is_input = parameter.access == Access::read;
    const std::string_view modifier = parameter.access == Access::write ? "=" : "+";
    std::string list;
    for (int64_t i = 0; i < run_length(parameter, call_->args); ++i) {
      const std::string text = fmt::format("{}[{}]", parameter.name, i);
      append(list, add_operand(is_input ? inputs_ : outputs_, is_input ? "" : modifier, cuda_type(element), text));
    }
    return list;
  }

  /// PTX wants the innermost coordinate first.
  std::string bind_coordinates(size_t first) {
    rank_ = specialise(std::to_string(texts_.size() - first));
    std::string list;
    for (size_t i = first; i < texts_.size(); ++i) {
      const std::string operand = add_input(cuda_type(DType::index), fmt::format("at{}", i - first), i);
      list.insert(0, list.empty() ? operand : operand + ", ");
    }
    return list;
  }

  /// Passes an argument to the instruction, and returns what stands for it there.
  std::string bind(size_t position) {
    const Parameter& parameter = intrinsic_.parameters[position];
    const Expr& argument = call_->args[position];
    switch (parameter.kind) {
      case ParameterKind::constant: return specialise(std::to_string(constant_of(argument)));
      case half_type: return specialise(std::string(name_of(static_cast<DType>(constant_of(argument)))));
      case byte_type: return specialise(is_unsigned(static_cast<DType>(constant_of(argument))) ? "u8" : "s8");
      case registers: return bind_run(parameter, position);
      case coordinates: return bind_coordinates(position);
      case shared_address: return add_input(cuda_type(DType::u32), parameter.name, position);
      case value:
        if (!parameter.type) specialise(std::string(name_of(argument->type)));
        return add_input(cuda_type(parameter.type.value_or(argument->type)), parameter.name, position);
      default: return add_input({"const void*", 'l'}, parameter.name, position);
    }
  }

  std::string ptx() const {
    const std::string_view pattern = intrinsic_.ptx.value_or("");
    std::string text;
    for (size_t i = 0; i < pattern.size(); ++i) {
      if (pattern[i] != '$') {
        text += pattern[i];
      } else if (const char key = pattern[++i]; key == 'r' || key == '#') {
        text += key == 'r' ? result_ : rank_;
      } else {
        text += placeholders_.at(key - '0');
      }
    }
    return text;
  }

  const Intrinsic& intrinsic_;
  const Expr& call_;
  const std::vector<std::string>& texts_;
  std::string name_, parameters_, arguments_, outputs_, inputs_, result_, rank_;
  std::vector<std::string> placeholders_;
  int operand_count_ = 0;
};

}  // namespace

DType Intrinsic::result_type(const std::vector<Expr>& arguments) const {
  switch (result) {
    case Result::f32: return DType::f32;
    case Result::u32: return DType::u32;
    case Result::as_first_argument: return arguments.at(0)->type;
    default: return DType::boolean;
  }
}

std::span<const Intrinsic> intrinsics() {
  static const std::vector<Intrinsic> table = make_table();
  return table;
}

const Intrinsic* find_intrinsic(std::string_view name) {
  const std::span<const Intrinsic> table = intrinsics();
  const auto found = std::ranges::find(table, name, &Intrinsic::name);
  return found == table.end() ? nullptr : &*found;
}

int64_t run_length(const Parameter& parameter, const std::vector<Expr>& arguments) {
  if (parameter.length > 0) return parameter.length;
  return constant_of(arguments.at(parameter.length_argument)) / parameter.length_divisor;
}

CudaCall cuda_call(const Expr& call, const std::vector<std::string>& arguments) {
  const Intrinsic* intrinsic = find_intrinsic(call->name);
  if (intrinsic == nullptr || !intrinsic->ptx) fail(ErrorKind::internal, "`{}` has no CUDA text", call->name);
  ensure(arguments.size() == call->args.size() && arguments.size() >= intrinsic->parameters.size(),
         "`{}` has the wrong number of arguments", call->name);
  return Wrapper(*intrinsic, call, arguments).finish();
}

}  // namespace weft::ir
