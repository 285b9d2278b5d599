#include "schedule/flatten.h"

#include <algorithm>

#include "ir/index_width.h"
#include "ir/mailboxes.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "schedule/transform.h"

namespace weft::schedule {
namespace {

using ir::Expr;
using ir::Op;

/// Lists the globals and the symbols in order of appearance.
void list_arguments(ir::Kernel& kernel, const std::map<ir::Buffer, Flat>& flats) {
  const auto global = [&](const ir::Buffer& buffer, bool written) {
    if (buffer->scope != ir::Scope::global) return;
    auto found =
        std::find_if(kernel.globals.begin(), kernel.globals.end(), [&](const auto& x) { return x.buffer == buffer; });
    if (found == kernel.globals.end()) {
      const auto is = [&](bool Flat::*what) {
        return std::ranges::any_of(
            flats, [&](const auto& entry) { return entry.second.buffer == buffer && entry.second.*what; });
      };
      found = kernel.globals.insert(found, {buffer, false, is(&Flat::constant), is(&Flat::settled)});
    }
    found->written = found->written || written;
    found->constant = found->constant && !written;
  };
  const auto scan = [&](const Expr& expr) {
    ir::visit(expr, [&](const Expr& node) {
      if (node->buffer) global(node->buffer, false);
      if (ir::is_symbol(node) && std::count(kernel.symbols.begin(), kernel.symbols.end(), node) == 0)
        kernel.symbols.push_back(node);
    });
  };
  for (const ir::TensorMap& map : kernel.tensor_maps) {
    global(map.source, false);
    scan(map.offset);
    std::for_each(map.extents.begin(), map.extents.end(), scan);
    std::for_each(map.strides.begin(), map.strides.end(), scan);
  }
  std::for_each(kernel.grid.begin(), kernel.grid.end(), scan);
  ir::visit_expressions(kernel.body, scan);
  ir::visit_statements(kernel.body, [&](const ir::Statement& statement) {
    if (const auto* store = std::get_if<ir::Store>(&statement.node)) global(store->buffer, true);
  });
  for (const ir::Buffer& mailbox : ir::mailboxes_of(kernel)) global(mailbox, true);
}

}  // namespace

Flat row_major(const ir::Buffer& buffer) {
  return {ir::make_buffer(buffer->name, buffer->type, {ir::element_count(buffer->shape)}, buffer->scope),
          ir::contiguous_strides(buffer->shape)};
}

ir::Kernel flatten(ir::Kernel kernel, std::map<ir::Buffer, Flat> globals) {
  std::map<ir::Buffer, Flat> flats = std::move(globals);
  const auto flat = [&](const ir::Buffer& buffer) -> const Flat& {
    const auto found = flats.find(buffer);
    return found != flats.end() ? found->second : flats[buffer] = row_major(buffer);
  };
  const auto expression = [&](const Expr& expr) {
    return ir::simplify(ir::rewrite(expr, [&](const Expr& node) {
      if (!node->buffer || node->buffer->scope == ir::Scope::tensor_map) return node;
      const Flat& target = flat(node->buffer);
      const ir::Indices offset = {ir::offset_of(node->args, target.strides)};
      return node->op == Op::load ? ir::load(target.buffer, offset) : ir::address(target.buffer, offset);
    }));
  };
  const auto effect = [&](ir::Statement statement, ir::Block& out) {
    if (auto* store = std::get_if<ir::Store>(&statement.node)) {
      const Flat& target = flat(store->buffer);
      *store = {target.buffer, {ir::offset_of(store->indices, target.strides)}, store->value};
    }
    out.push_back(std::move(statement));
  };
  const auto buffer = [&](const ir::Buffer& declared) { return flat(declared).buffer; };

  kernel.body = transformed(kernel.body, {expression, effect, buffer});
  for (ir::SharedBuffer& shared : kernel.shared) shared.buffer = buffer(shared.buffer);
  for (ir::TensorMap& map : kernel.tensor_maps) map.source = buffer(map.source);
  list_arguments(kernel, flats);
  kernel.wide_indices = kernel.wide_indices || ir::has_wide_extents(kernel);
  return kernel;
}

}  // namespace weft::schedule
