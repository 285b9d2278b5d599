#include "runtime/plan.h"

#include <algorithm>

#include "runtime/checksum.h"
#include "runtime/error.h"

// The format: a magic text, the version, the fields in the order below, and a checksum of all that.

namespace weft::runtime {
namespace {

constexpr std::string_view magic = "WEFTPLAN";

template <class T, class Like>
concept Is = std::same_as<std::remove_const_t<T>, Like>;

// Each list serves both writing and reading.
void fields(auto& each, Is<Expression> auto& x) { each(x.operation, x.value, x.arguments); }
void fields(auto& each, Is<Symbol> auto& x) {
  each(x.name, x.min, x.max);
  if (each.version >= 2) each(x.giver);
}
void fields(auto& each, Is<Requirement> auto& x) { each(x.condition, x.message); }
void fields(auto& each, Is<Port> auto& x) {
  each(x.name, x.type, x.shape, x.max_bytes, x.required);
  if (each.version >= 2) each(x.found);
}
void fields(auto& each, Is<Buffer> auto& x) { each(x.space, x.base, x.offset, x.bytes); }
void fields(auto& each, Is<TensorMap> auto& x) {
  each(x.source, x.type, x.offset, x.extents, x.strides, x.box, x.swizzle, x.im2col, x.lower, x.upper, x.stride);
}
void fields(auto& each, Is<EntryPoint> auto& x) { each(x.entry, x.threads, x.cluster, x.shared_bytes, x.waits); }
void fields(auto& each, Is<Launch> auto& x) {
  each(x.kernel, x.group, x.grid, x.buffers, x.tensor_maps, x.symbols, x.dependencies);
}
void fields(auto& each, Is<Step> auto& x) {
  each(x.action, x.first, x.count, x.target, x.condition, x.to, x.from, x.symbols, x.values, x.text);
}
void fields(auto& each, Is<Variant> auto& x) {
  each(x.point, x.launches);
  if (each.version >= 2) each(x.steps);
  if (each.version >= 3) each(x.entry, x.least, x.most);
}
void fields(auto& each, Is<State> auto& x) { each(x.name, x.bytes, x.token_bytes, x.of_source); }
void fields(auto& each, Is<Sampling> auto& x) {
  each(x.temperature, x.top_k, x.top_p, x.repetition_penalty, x.seed, x.max_new_tokens, x.stop_tokens);
}
void fields(auto& each, Is<Generation> auto& x) {
  each(x.context, x.sequences, x.vocabulary, x.sampling, x.start_tokens, x.source_type, x.source_shape,
       x.source_vocabulary, x.source_tokens);
  if (each.version >= 4) each(x.rotary_switch);
}
void fields(auto& each, Is<Copy> auto& x) { each(x.to, x.from); }
void fields(auto& each, Is<Setup> auto& x) { each(x.launches, x.copies); }
void fields(auto& each, Is<Plan> auto& x) {
  each(x.device, x.architecture, x.symbols, x.expressions, x.requirements, x.inputs, x.outputs, x.buffers, x.kernels,
       x.variants, x.setup, x.weight_bytes, x.arena_bytes);
  if (each.version >= 2) each(x.growing_count);
  if (each.version >= 3) each(x.states, x.generation);
}

template <class T>
concept Growable = requires(T& list) {
  list.clear();
};
template <class T>
concept List = requires(T& list) {
  list.begin();
};

struct Writer {
  std::string bytes;
  uint32_t version = 0;

  void operator()(const auto&... values) { (write(values), ...); }

  template <class T>
  void write(const T& value) {
    if constexpr (Growable<T>) write(static_cast<uint32_t>(value.size()));
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (List<T>) {
      for (const auto& element : value) write(element);
    } else {
      fields(*this, value);
    }
  }
};

[[noreturn]] void refuse_damaged() { throw Error(Status::invalid_argument, "the plan is damaged"); }

struct Reader {
  std::string_view rest;
  uint32_t version = 0;

  void operator()(auto&... values) { (read(values), ...); }

  template <class T>
  void read(T& value) {
    if constexpr (Growable<T>) {
      uint32_t size = 0;
      read(size);
      if (size > rest.size()) refuse_damaged();
      value.resize(size);
    }
    if constexpr (std::is_scalar_v<T>) {
      if (rest.size() < sizeof value) refuse_damaged();
      rest.copy(reinterpret_cast<char*>(&value), sizeof value);
      rest.remove_prefix(sizeof value);
    } else if constexpr (List<T>) {
      for (auto& element : value) read(element);
    } else {
      fields(*this, value);
    }
  }
};

uint64_t checksum_of(std::string_view bytes) { return Checksum().add(std::as_bytes(std::span(bytes))).value(); }

}  // namespace

std::string serialize(const Plan& plan) {
  const bool flat =
      std::ranges::all_of(plan.variants, [](const Variant& variant) { return variant.steps.empty(); }) &&
      std::ranges::all_of(plan.symbols, [](const Symbol& symbol) { return symbol.giver == Giver::caller; });
  const uint32_t stateless_version = flat ? 1 : 2;
  const uint32_t stateful_version = plan.generation.rotary_switch == 0 ? 3 : 4;
  Writer writer{std::string(magic), plan.states.empty() ? stateless_version : stateful_version};
  writer(writer.version, plan);
  writer(checksum_of(writer.bytes));
  return std::move(writer.bytes);
}

Plan parse_plan(std::string_view bytes) {
  if (!bytes.starts_with(magic)) throw Error(Status::invalid_argument, "these bytes are not a plan");
  Reader reader{bytes.substr(magic.size())};
  uint32_t version = 0;
  reader(version);
  if (version > plan_version) {
    throw Error(Status::invalid_argument, "the plan has version " + std::to_string(version) +
                                              ", and this runtime reads up to " + std::to_string(plan_version));
  }
  uint64_t checksum = 0;
  const size_t summed = bytes.size() - sizeof checksum;
  Reader{bytes.substr(summed)}(checksum);
  if (checksum != checksum_of(bytes.substr(0, summed))) refuse_damaged();
  Plan plan;
  reader.version = version;
  reader(plan);
  return plan;
}

}  // namespace weft::runtime
