#include "panels/inspector.h"

#include "compiler/chains.h"
#include "compiler/choice_meanings.h"
#include "compiler/regions.h"
#include "format.h"
#include "ir/print.h"
#include "links.h"
#include "panels/offers.h"
#include "panels/panel.h"
#include "support/file.h"
#include "tuner/kernel_status.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

using Kind = Subject::Kind;

constexpr size_t longest_list = 40;

QString kernel_name(const project::Compilation& compilation, fusion::GroupId group) {
  return to_text(compilation.kernels[compilation.kernel_of[group]].name);
}

/// What an operator does in its group.
QString role_text(const project::Compilation& compilation, fusion::GroupId group, const fusion::Member& member) {
  switch (member.role) {
    case fusion::Role::anchor: return "The anchor: it decides the kernel's schedule.";
    case fusion::Role::statistic: return "A statistic: the anchor's kernel finds it on its way, and stores it too.";
    case fusion::Role::epilogue: return "An epilogue: it is computed from the anchor's result, before that is stored.";
    case fusion::Role::prologue: break;
  }
  if (!compilation.graph.operators[member.op].injective())
    return "An earlier stage of a chain: its result stays in shared memory for the next.";
  return compiler::links_in(compilation, group).empty()
             ? "A prologue: it is computed where the kernel reads it, and is not stored."
             : "Part of a chain: it is computed where the next stage or the epilogue reads it.";
}

/// Writes the page about the selection.
class Description {
 public:
  explicit Description(Workspace& workspace)
      : workspace_(workspace), import_(*workspace.import()), compilation_(workspace.compilation().get()) {}

  Page of(const Subject& subject) {
    switch (compilation_ || subject.kind != Kind::pass ? subject.kind : Kind::none) {
      case Kind::none: model(); break;
      case Kind::node: node(subject.index); break;
      case Kind::op: op(subject.index); break;
      case Kind::group: group(subject.index); break;
      case Kind::tensor: tensor(subject.name); break;
      case Kind::pass: pass(subject.name); break;
      case Kind::module: module_page(subject); break;
      case Kind::removed_node: removed_node(subject.index); break;
    }
    return std::move(page_);
  }

 private:
  void link(const QString& text, const Subject& subject, const QString& note = {}) {
    page_.link({text, [&workspace = workspace_, subject] { workspace.select(subject); }}, note);
  }

  void link_group(fusion::GroupId id) {
    const auto& alone = workspace_.choices()[compilation_->kernel_of[id]].time;
    link(kernel_name(*compilation_, id), Subject::group(id),
         run_    ? time_text(run_->kernels[id].us)
         : alone ? time_text(alone->median) + " alone"
                 : QString());
  }

  void link_node(graph::NodeId id) {
    link(short_name(to_text(nodes(import_)[id].name)), Subject::node(id), to_text(nodes(import_)[id].type));
  }

  void link_tensor(const std::string& name) {
    if (!name.empty()) link(short_name(to_text(name)), Subject::tensor(name), type_text(import_, name));
  }

  template <class Values, class Show>
  void list(const QString& heading, const Values& values, Show show) {
    if (values.empty()) return;
    page_.heading(heading);
    for (size_t i = 0; i < std::min(values.size(), longest_list); ++i) show(values[i]);
    if (values.size() > longest_list)
      page_.paragraph(QString("and %1 more").arg(values.size() - longest_list), Tone::muted);
  }

  void model() {
    const onnx::Model& onnx = import_.model->onnx;
    page_.title(to_text(file_name(import_.model->path)), count_text(std::ssize(onnx.graph.nodes), "node"));
    obstacles();
    const project::Settings& settings = workspace_.document().settings;
    if (!settings.start.empty())
      page_.paragraph("It starts at " + to_texts(settings.start).join(", ") + '.', Tone::warning);
    if (!settings.cut.empty())
      page_.paragraph("It is cut short at " + to_texts(settings.cut).join(", ") + '.', Tone::warning);
    if (!settings.start.empty() || !settings.cut.empty())
      page_.buttons({end_model_at(workspace_, "Use the whole model", {})});
    if (import_.decoder) {
      page_.paragraph(
          "A language model, which keeps its own cache. Its prompt entry reads many tokens, and its step entry makes "
          "one. The list above the graph chooses between them.");
      page_.buttons(
          {{"Generate text, or time a token", [&workspace = workspace_] { workspace.show_panel("Generate"); }}});
    }
    page_.fact("Made by", to_text(onnx.producer));
    if (onnx.opsets.contains("")) page_.fact("Opset", QString::number(onnx.opsets.at("")));
    if (compilation_) {
      double flops = 0;
      const std::vector<double> launches = project::kernel_launches(*compilation_);
      for (size_t id = 0; id < launches.size(); ++id) flops += compilation_->kernels[id].flops * launches[id];
      page_.fact("Work", flops_text(flops));
      page_.fact("Kernels",
                 QString("%1 (%2 distinct)").arg(compilation_->kernel_of.size()).arg(compilation_->kernels.size()));
      page_.fact("Target", to_text(compilation_->target.name));
      page_.fact("Cannot run here", prose(workspace_.device_obstacle()), Tone::warning);
    }
    if (settings.start.empty()) {
      list("Inputs", onnx.graph.inputs, [&](const onnx::Declaration& input) { link_tensor(input.name); });
    } else {
      list("Inputs", import_.onnx.graph.inputs, [&](const graph::Port& input) { link_tensor(input.name); });
    }
    std::vector<std::string> outputs = workspace_.document().settings.cut;
    if (outputs.empty())
      std::ranges::transform(onnx.graph.outputs, std::back_inserter(outputs), &onnx::Declaration::name);
    list("Outputs", outputs, [&](const std::string& output) { link_tensor(output); });
    decisions();
    if (compilation_) page_.heading("Ask why");
    if (compilation_)
      page_.paragraph(
          "Click an edge between two kernels for the reason that they are not fused. Click a kernel for its nodes, its "
          "time and its schedule.",
          Tone::muted);
  }

  void obstacles() {
    const auto& unsupported = import_.onnx.unsupported;
    if (unsupported.empty() && !workspace_.obstacle().isEmpty()) page_.paragraph(workspace_.obstacle(), Tone::bad);
    const bool faulty = std::ranges::any_of(unsupported, &onnx::Unsupported::fault);
    list(faulty ? "Faults" : "Unsupported", unsupported, [&](const onnx::Unsupported& entry) {
      if (entry.node >= 0) link_node(entry.node);
      page_.paragraph(prose(entry.reason), Tone::bad);
      page_.buttons(remedies(workspace_, entry));
    });
    if (unsupported.empty() || import_.onnx.suggested_cut.empty()) return;
    page_.buttons({end_model_at(workspace_, "Compile the part before", import_.onnx.suggested_cut)});
  }

  void decisions() {
    const project::Decisions& made = workspace_.document().decisions;
    if (made == project::Decisions() || !compilation_) return;
    page_.heading("Your decisions");
    for (const std::string& name : made.split) link(short_name(to_text(name)), Subject::tensor(name), "split");
    for (const std::string& name : made.fuse) link(short_name(to_text(name)), Subject::tensor(name), "fused");
    for (const std::string& name : made.keep_in_float32)
      link(short_name(to_text(name)), Subject::tensor(name), "float32");
    for (const auto& [kind, answers] : made.choices) {
      for (const auto& [name, on] : answers)
        link(short_name(to_text(name)), Subject::tensor(name), to_text(kind) + (on ? " on" : " off"));
    }
    for (const project::ModelKernel& kernel : compilation_->kernels) {
      if (made.pins.contains(kernel.key)) link(to_text(kernel.name), Subject::group(kernel.groups.front()), "pinned");
    }
    for (const std::string& sentence : compilation_->stale_decisions) page_.paragraph(prose(sentence), Tone::warning);
  }

  void fate(graph::NodeId id) {
    if (!compilation_) return;
    const project::Fate& fate = compilation_->fates[id];
    list("Runs in", fate.groups, [&](fusion::GroupId found) { link_group(found); });
    list(fate.groups.empty() ? "Removed by" : "Changed by", fate.changes, [&](size_t index) {
      const graph::Change& change = compilation_->graph.history[index];
      link(to_text(change.pass), Subject::pass(change.pass));
      page_.explanation(to_text(change.description));
    });
  }

  void attributes(const onnx::Node& node) {
    page_.fact("Scope", to_texts(node.scope).join(" / "));
    for (const onnx::Attribute& attribute : node.attributes)
      page_.fact(to_text(attribute.name), to_text(to_string(attribute)));
  }

  void changes(graph::NodeId id) {
    if (!workspace_.differences()) return;
    for (const project::Difference& difference : workspace_.differences()->differences) {
      if (difference.after != id) continue;
      page_.paragraph(difference.before < 0
                          ? "The earlier model lacks it."
                          : "It differs from the earlier model's.\n" + to_texts(difference.details).join('\n'),
                      Tone::warning);
    }
  }

  void removed_node(graph::NodeId id) {
    const project::Import& before = *workspace_.differences()->before;
    const onnx::Node& node = nodes(before)[id];
    page_.title(to_text(onnx::qualified_type(node)), to_text(node.name));
    page_.paragraph("Only the earlier model has it.", Tone::warning);
    attributes(node);
    const auto tensor = [&](const std::string& name) {
      page_.fact(short_name(to_text(name)), type_text(before, name));
    };
    list("Inputs", node.inputs, tensor);
    list("Outputs", node.outputs, tensor);
  }

  void node(graph::NodeId id) {
    const onnx::Node& node = nodes(import_)[id];
    page_.title(to_text(onnx::qualified_type(node)), to_text(node.name));
    for (const onnx::Unsupported& entry : import_.onnx.unsupported) {
      if (entry.node == id) page_.paragraph(prose(entry.reason), Tone::bad);
    }
    changes(id);
    attributes(node);
    fate(id);
    list("Inputs", node.inputs, [&](const std::string& name) { link_tensor(name); });
    list("Outputs", node.outputs, [&](const std::string& name) { link_tensor(name); });
    page_.buttons(offers_for(workspace_, Subject::node(id)));
  }

  void op(graph::OperatorId id) {
    const graph::Operator& op = compilation_->graph.operators[id];
    const graph::Tensor& output = compilation_->graph[op.output];
    const fusion::GroupId owner = group_of(*compilation_, Subject::op(id));
    page_.title(to_text(op.label), type_text(output));
    if (owner < 0) {
      page_.paragraph("It launches nothing: its producers write straight into their slices of its result.");
    } else {
      for (const fusion::Member& member : compilation_->partition.groups[owner].members) {
        if (member.op == id) page_.paragraph(role_text(*compilation_, owner, member));
      }
      page_.buttons(offers_for(workspace_, Subject::op(id)));
      page_.heading("Runs in");
      link_group(owner);
    }
    list("From the nodes", op.origins, [&](graph::NodeId origin) { link_node(origin); });
    page_.heading("Result");
    link(to_text(output.name), Subject::tensor(output.name));
    page_.heading("Definition");
    page_.paragraph(to_text(ir::to_string(op.body)).left(1000), Tone::muted);
  }

  void group(fusion::GroupId id) {
    const fusion::Group& group = compilation_->partition.groups[id];
    const project::ModelKernel& kernel = compilation_->kernels[compilation_->kernel_of[id]];
    const project::Choice& choice = workspace_.choices()[compilation_->kernel_of[id]];
    const auto launches = std::llround(project::kernel_launches(*compilation_)[compilation_->kernel_of[id]]);
    page_.title(to_text(kernel.name), to_text(project::problem_text(kernel)) +
                                          (launches > 1 ? QString(" · launched %1 times").arg(launches) : ""));
    const auto enclosures = project::enclosures_of(compilation_->graph);
    for (const project::Enclosure& around : enclosures[compilation_->graph.operators[group.anchor].block])
      page_.fact("Inside", to_text(around.title));
    page_.fact("In a run", run_ ? time_text(run_->kernels[id].us) : "not measured", run_ ? Tone::normal : Tone::muted);
    if (choice.time) page_.fact("Once alone", time_text(choice.time->median));
    if (choice.time && choice.untuned_time && choice.basis != project::Basis::untuned) {
      page_.fact("Untuned", time_text(choice.untuned_time->median));
    }
    if (kernel.flops > 0) {
      page_.fact("Work", flops_text(kernel.flops) +
                             (choice.time ? " at " + flops_text(kernel.flops / choice.time->median * 1e6) + "/s" : ""));
    }
    page_.fact("Traffic", "at least " + bytes_text(kernel.bytes));
    if (const auto* ceilings = project::ceilings_of(*compilation_, workspace_.document().results)) {
      const project::Bound bound = project::bound_of(kernel, choice.schedule, *ceilings);
      page_.fact("Roofline",
                 QString("at least %1, bound by %2").arg(time_text(bound.us), to_text(std::string(bound.limit))));
    }
    page_.fact("Schedule", QString("%1 (%2)").arg(
                               to_text(to_string(choice.schedule)),
                               to_text(basis_text(*compilation_, workspace_.document(), compilation_->kernel_of[id]))));
    page_.buttons(offers_for(workspace_, Subject::group(id)));
    list("Why it is a chain", compiler::links_in(*compilation_, id), [&](const graph::ChoicePoint& point) {
      link(short_name(to_text(point.tensor)), Subject::tensor(point.tensor));
      page_.explanation(to_text(compiler::why_chained(*compilation_, point)));
    });
    boundaries("Why it ends here", group.outputs);
    list("From the nodes", project::nodes_of(*compilation_, id), [&](graph::NodeId origin) { link_node(origin); });
    boundaries("Why it begins here", group.inputs);
    choice_points([&](const graph::ChoicePoint& point) {
      return std::ranges::any_of(point.nodes, [&](graph::NodeId node) {
        return std::ranges::count(compilation_->fates[node].groups, id) > 0;
      });
    });
  }

  /// Those that `belongs` accepts, with what tuning found there. One of fusion's shows only once tuning has tried it.
  void choice_points(const std::function<bool(const graph::ChoicePoint&)>& belongs) {
    const std::vector<project::ChoiceTrial> trials = project::choice_trials_of(*compilation_, workspace_.document());
    const auto holder_of = [](const auto& all, const graph::ChoicePoint& point) {
      return std::ranges::find_if(all, [&](const auto& each) {
        return each.kind == point.kind && std::ranges::count(each.tensors, point.tensor) > 0;
      });
    };
    std::vector<graph::ChoicePoint> points;
    std::ranges::copy_if(compilation_->choice_points, std::back_inserter(points), [&](const graph::ChoicePoint& point) {
      return belongs(point) && (point.kind != fusion::fuse_choice || holder_of(trials, point) != trials.end());
    });
    if (points.empty()) return;
    const std::vector<project::ChoiceFamily> families = project::choice_families(*compilation_);
    list("Choice points", points, [&](const graph::ChoicePoint& point) {
      const auto trial = holder_of(trials, point);
      const bool decided = project::decision_on(workspace_.document().decisions, point.kind, point.tensor).has_value();
      const char* who = decided                 ? "your choice"
                        : trial == trials.end() ? "Weft's guess"
                        : trial->kept           ? "set by tuning"
                                                : "left so by tuning";
      link(to_text(point.kind) + (point.on ? " is on" : " is off"), Subject::tensor(point.tensor), who);
      page_.paragraph(to_text(compiler::meaning_of_choice(point.kind, point.on)), Tone::muted);
      if (trial != trials.end())
        page_.paragraph(QString("Tuning tried it %1. %2").arg(trial->on ? "on" : "off", prose(outcome_of(*trial))),
                        Tone::muted);
      if (point.kind != fusion::fuse_choice)
        page_.buttons(choice_offers(workspace_, *holder_of(families, point), point.tensor));
    });
  }

  void boundaries(const QString& heading, std::vector<graph::TensorId> tensors) {
    std::erase_if(tensors, [&](graph::TensorId id) { return !boundary_at(*compilation_, id); });
    list(heading, tensors, [&](graph::TensorId id) {
      const std::string& name = compilation_->graph[id].name;
      link(short_name(to_text(name)), Subject::tensor(name));
      page_.explanation(to_text(boundary_at(*compilation_, id)->reason));
      page_.buttons(fusion_offers(workspace_, name, "here"));
    });
  }

  QString why_fused(const std::string& name, fusion::GroupId owner) const {
    if (owner >= 0) {
      for (const graph::ChoicePoint& point : compiler::links_in(*compilation_, owner)) {
        if (point.tensor == name) return to_text(compiler::why_chained(*compilation_, point));
      }
    }
    return "It is fused: it passes from one operator to the next, and never goes through memory.";
  }

  void tensor(const std::string& name) {
    const graph::TensorId id = compilation_ ? find_tensor(*compilation_, name) : -1;
    const fusion::Boundary* boundary = compilation_ ? boundary_at(*compilation_, id) : nullptr;
    const bool fused = compilation_ && is_fused(*compilation_, id);
    const fusion::GroupId owner = fused ? group_of(*compilation_, Subject::tensor(name)) : -1;
    page_.title(short_name(to_text(name)),
                boundary || fused ? type_text(compilation_->graph[id]) : type_text(import_, name));
    if (short_name(to_text(name)) != to_text(name)) page_.paragraph(to_text(name), Tone::muted);
    if (boundary) {
      page_.heading("Why it is not fused");
      page_.explanation(to_text(boundary->reason));
    } else if (fused) {
      page_.explanation(why_fused(name, owner));
    }
    page_.buttons(offers_for(workspace_, Subject::tensor(name)));
    if (compilation_) choice_points([&](const graph::ChoicePoint& point) { return point.tensor == name; });
    if (boundary) {
      list("Written by", boundary->writers, [&](fusion::GroupId found) { link_group(found); });
      list("Read by", boundary->readers, [&](fusion::GroupId found) { link_group(found); });
    } else if (owner >= 0) {
      page_.heading("Inside");
      link_group(owner);
    } else {
      nodes_around(name);
    }
  }

  /// For a tensor that the kernels do not know as it was.
  void nodes_around(const std::string& name) {
    std::vector<graph::NodeId> readers;
    for (graph::NodeId id = 0; id < std::ssize(nodes(import_)); ++id) {
      const onnx::Node& node = nodes(import_)[id];
      if (std::count(node.inputs.begin(), node.inputs.end(), name) > 0) readers.push_back(id);
      if (std::count(node.outputs.begin(), node.outputs.end(), name) == 0) continue;
      page_.heading("Written by");
      link_node(id);
      fate(id);
    }
    list("Read by", readers, [&](graph::NodeId reader) { link_node(reader); });
  }

  void module_page(const Subject& module) {
    const auto inside = [&](const onnx::Node& node) { return module_path(node).starts_with(module.name); };
    page_.title(to_text(module.name).chopped(1), count_text(std::ranges::count_if(nodes(import_), inside), "node"));
    std::vector<fusion::GroupId> groups;
    for (const Subject& part : counterparts(compilation_, module)) {
      if (part.kind == Kind::group) groups.push_back(part.index);
    }
    if (run_) {
      double us = 0;
      for (const fusion::GroupId id : groups) us += run_->kernels[id].us;
      page_.fact("Its kernels", time_text(us) + " of a run of " + time_text(run_->median_us));
    }
    list("Runs in", groups, [&](fusion::GroupId found) { link_group(found); });
  }

  void pass(const std::string& name) {
    std::vector<const graph::Change*> changes;
    for (const graph::Change& change : compilation_->graph.history) {
      if (change.pass == name) changes.push_back(&change);
    }
    page_.title(to_text(name), count_text(std::ssize(changes), "change") + " · the Model view marks its nodes");
    list("What it did", changes, [&](const graph::Change* change) {
      if (!change->nodes.empty()) link_node(change->nodes.front());
      page_.explanation(to_text(change->description));
    });
  }

  Workspace& workspace_;
  const project::Import& import_;
  const project::Compilation* compilation_;
  const project::Run* run_ = workspace_.current_run();
  Page page_;
};

class InspectorPanel : public Panel {
 public:
  explicit InspectorPanel(Workspace& workspace)
      : Panel(workspace, changed::selection | changed::results | changed::document | changed::activity) {
    back_ = make_button("← Back", "Go back to the last selection (Alt+Left)", [this] { workspace_.select_previous(); });
    back_->setFlat(true);
    set_content(headed(control_row({back_, nullptr}), view_));
  }

 private:
  QString hint() const override { return {}; }

  void refresh(unsigned) override {
    back_->setEnabled(workspace_.has_previous_selection());
    const bool another = std::exchange(shown_, workspace_.selection()) != workspace_.selection();
    view_->show_page(Description(workspace_).of(shown_), another);
  }

  PageView* view_ = new PageView("Inspector");
  QPushButton* back_;
  Subject shown_;
};

}  // namespace

QString summary_of(const Workspace& workspace, const Subject& subject) {
  const project::Compilation* compilation = workspace.compilation().get();
  if (subject.kind == Kind::node) return to_text(nodes(*workspace.import())[subject.index].name);
  if (subject.kind == Kind::removed_node) return to_text(nodes(*workspace.differences()->before)[subject.index].name);
  if (!compilation) return to_text(subject.name);
  if (subject.kind == Kind::tensor) {
    const fusion::Boundary* boundary = boundary_at(*compilation, find_tensor(*compilation, subject.name));
    return boundary ? prose(boundary->reason) : to_text(subject.name);
  }
  if (subject.kind == Kind::op)
    return type_text(compilation->graph[compilation->graph.operators[subject.index].output]);
  return to_texts(project::node_names(*compilation, subject.index)).mid(0, 12).join('\n');
}

Panel* make_inspector_panel(Workspace& workspace) { return new InspectorPanel(workspace); }

}  // namespace weft::workbench
