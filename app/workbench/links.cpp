#include "links.h"

#include "format.h"
#include "ir/print.h"

namespace weft::workbench {
namespace {

using Kind = Subject::Kind;

template <class Values, class Predicate>
int index_where(const Values& values, Predicate predicate) {
  const auto found = std::find_if(values.begin(), values.end(), predicate);
  return found == values.end() ? -1 : static_cast<int>(found - values.begin());
}

fusion::GroupId group_with(const project::Compilation& compilation, graph::OperatorId op) {
  return index_where(compilation.partition.groups, [&](const fusion::Group& group) {
    return index_where(group.members, [&](const fusion::Member& member) { return member.op == op; }) >= 0;
  });
}

QString type_text(DType type, const ir::Shape& shape) {
  return to_text(std::string(name_of(type)) + ir::to_string(shape));
}

}  // namespace

std::string module_path(const onnx::Node& node, size_t depth) {
  std::string path;
  for (size_t i = 0; i < std::min(depth, node.scope.size()); ++i) path += node.scope[i] + '/';
  return path;
}

graph::TensorId find_tensor(const project::Compilation& compilation, const std::string& name) {
  return index_where(compilation.graph.tensors, [&](const graph::Tensor& tensor) { return tensor.name == name; });
}

graph::OperatorId producer_of(const project::Compilation& compilation, graph::TensorId tensor) {
  return index_where(compilation.graph.operators, [&](const graph::Operator& op) { return op.output == tensor; });
}

const fusion::Boundary* boundary_at(const project::Compilation& compilation, graph::TensorId tensor) {
  const auto& boundaries = compilation.partition.boundaries;
  const int index = index_where(boundaries, [&](const fusion::Boundary& found) { return found.tensor == tensor; });
  return index < 0 ? nullptr : &boundaries[index];
}

fusion::GroupId group_of(const project::Compilation& compilation, const Subject& subject) {
  switch (subject.kind) {
    case Kind::group: return subject.index;
    case Kind::op: return group_with(compilation, subject.index);
    case Kind::tensor: return group_with(compilation, producer_of(compilation, find_tensor(compilation, subject.name)));
    case Kind::node: {
      const auto& groups = compilation.fates[subject.index].groups;
      return groups.empty() ? -1 : groups.front();
    }
    default: return -1;
  }
}

project::KernelId largest_kernel(const project::Compilation& compilation) {
  const auto work = [](const project::ModelKernel& kernel) {
    return kernel.flops * static_cast<double>(kernel.groups.size());
  };
  const auto& kernels = compilation.kernels;
  const auto largest =
      std::max_element(kernels.begin(), kernels.end(), [&](auto& a, auto& b) { return work(a) < work(b); });
  return kernels.empty() ? -1 : static_cast<int>(largest - kernels.begin());
}

std::set<Subject> counterparts(const project::Compilation* compilation, const Subject& subject) {
  if (!subject) return {};
  std::set<Subject> result{subject};
  if (!compilation) return result;
  const auto add_nodes = [&](const std::vector<graph::NodeId>& ids) {
    for (graph::NodeId node : ids) result.insert(Subject::node(node));
  };
  const auto& operators = compilation->graph.operators;
  if (subject.kind == Kind::group) {
    add_nodes(project::nodes_of(*compilation, subject.index));
  } else if (subject.kind == Kind::op) {
    add_nodes(operators[subject.index].origins);
    result.insert(Subject::group(group_with(*compilation, subject.index)));
  } else if (subject.kind == Kind::node) {
    for (fusion::GroupId group : compilation->fates[subject.index].groups) result.insert(Subject::group(group));
    for (int op = 0; op < std::ssize(operators); ++op) {
      const auto& origins = operators[op].origins;
      if (std::count(origins.begin(), origins.end(), subject.index) > 0) result.insert(Subject::op(op));
    }
  } else if (subject.kind == Kind::module) {
    for (graph::NodeId node = 0; node < std::ssize(compilation->fates); ++node) {
      if (!module_path(nodes(*compilation->import)[node]).starts_with(subject.name)) continue;
      result.insert(Subject::node(node));
      for (fusion::GroupId group : compilation->fates[node].groups) result.insert(Subject::group(group));
    }
  } else if (subject.kind == Kind::pass) {
    for (const graph::Change& change : compilation->graph.history) {
      if (change.pass == subject.name) add_nodes(change.nodes);
    }
  }
  return result;
}

Subject carry_over(const Subject& subject, const project::Compilation* from, const project::Compilation* to) {
  if (subject.kind != Kind::op && subject.kind != Kind::group) return subject;
  if (!from || !to) return {};
  const graph::OperatorId old = subject.kind == Kind::op ? subject.index : from->partition.groups[subject.index].anchor;
  const graph::Operator& before = from->graph.operators[old];
  graph::OperatorId op = producer_of(*to, find_tensor(*to, from->graph[before.output].name));
  if (op < 0) {
    op = index_where(to->graph.operators, [&](const graph::Operator& after) {
      return after.label == before.label && after.origins == before.origins;
    });
  }
  const int index = subject.kind == Kind::op ? op : group_with(*to, op);
  return index < 0 ? Subject() : Subject{subject.kind, index};
}

QString type_text(const graph::Tensor& tensor) { return type_text(tensor.type, tensor.shape); }

QString type_text(const project::Import& import, const std::string& tensor) {
  const auto found = import.onnx.tensors.find(tensor);
  return found == import.onnx.tensors.end() ? QString() : type_text(found->second.type, found->second.shape);
}

QString dimensions_text(const project::Import& import, bool as_timed) {
  QStringList parts;
  for (const onnx::BoundDimension& dimension : import.onnx.dimensions) {
    const onnx::Extent timed = onnx::Extent::fixed(dimension.extent.typical.value_or(dimension.extent.max));
    parts << to_text(dimension.name + '=' + project::to_string(as_timed ? timed : dimension.extent));
  }
  return parts.join(' ');
}

}  // namespace weft::workbench
