#include "ir/mailboxes.h"

#include "ir/rewrite.h"

namespace weft::ir {

std::set<Buffer> mailboxes_of(const Kernel& kernel) {
  std::set<Buffer> found;
  visit_statements(kernel.body, [&](const Statement& statement) {
    const auto* effect = std::get_if<Perform>(&statement.node);
    if (effect != nullptr && effect->call->name == "post") found.insert(effect->call->args[0]->buffer);
  });
  return found;
}

}  // namespace weft::ir
