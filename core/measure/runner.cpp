#include "measure/runner.h"

#include "measure/parts.h"

namespace weft::measure {
namespace {

Runner runner_of(Session& session, const Target& target, plan::Build build, graph::Graph graph,
                 const Progress& progress) {
  client::Worker& worker = session.parts().runner_for(target, progress);
  const auto model = std::make_shared<client::RemoteBuild>(std::move(build));
  return [&worker, &progress, model, graph = std::move(graph)](const Tensors& inputs) {
    return worker.run(*model, ordered_inputs(graph, inputs), progress);
  };
}

}  // namespace

Runner runner_for(Session& session, const Compilation& compilation, const Document& document,
                  const Progress& progress) {
  return runner_of(session, compilation.target, build_model(compilation, document, progress), compilation.graph,
                   progress);
}

Runner observer_for(Session& session, graph::Graph graph, const script::Registry& registry, const Progress& progress) {
  const Target cpu = session.target_for({.settings = {.target = "cpu"}}, progress).target;
  const auto untuned = [&](const schedule::Workload& workload) {
    progress.checkpoint();
    return schedule::candidates(workload, cpu, registry).front();
  };
  plan::Build build = plan::build(graph, fusion::partition(graph, cpu, registry, {}), cpu, registry, untuned);
  return runner_of(session, cpu, std::move(build), std::move(graph), progress);
}

}  // namespace weft::measure
