// The panels that look inside the selected candidate: what bounds it, its code, and its task mappings.

#include <QLineEdit>

#include "advice/kernel_page.h"
#include "compiler/output_tile.h"
#include "format.h"
#include "measure/check.h"
#include "panels/panel.h"
#include "script/copy.h"
#include "support/file.h"
#include "widgets/code_view.h"
#include "widgets/mapping_view.h"
#include "widgets/page.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"
#include "window/script_editor.h"

namespace weft::workbench {
namespace {

/// Generates the candidate on another thread, whenever it is another one.
class CandidatePanel : public Panel {
 protected:
  explicit CandidatePanel(Workspace& workspace)
      : Panel(workspace, changed::results | changed::selection | changed::activity) {}

  virtual void show_view() = 0;
  /// Of what shows, which the workspace may have left behind.
  const project::Compilation& source() const { return *std::get<project::CompilationPtr>(shown_); }
  const std::string& template_name() const { return std::get<project::Schedule>(shown_).name; }

  /// Of the candidate that `title_` names. Empty if there is none, and `problem_` says why.
  project::CandidateView view_;
  QString title_;
  QString problem_;

  using Request = std::tuple<project::CompilationPtr, project::KernelId, project::Schedule>;
  const Request& shown() const { return shown_; }
  bool is_current() const { return shown_ == requested_; }

  void refresh(unsigned) override {
    const auto wanted = std::tuple(workspace_.compilation(), workspace_.kernel(), workspace_.candidate());
    if (std::exchange(requested_, wanted) == wanted) return;
    const auto finish = [this, wanted, title = to_text(kernel().name + ": " + to_string(workspace_.candidate()))](
                            const project::CandidateView& view, const QString& problem) {
      shown_ = wanted;
      view_ = view;
      title_ = title;
      problem_ = problem;
      show_view();
    };
    jobs_.start(
        [wanted, finish](const Jobs::Job&) -> Jobs::Reply {
          const auto& [compilation, kernel, schedule] = wanted;
          project::CandidateView view = project::view_candidate(*compilation, kernel, schedule);
          if (auto tile = project::output_tile(*compilation, kernel, schedule))
            view.mappings.insert(view.mappings.begin(), *tile);
          return [finish, view] { finish(view, {}); };
        },
        [finish](const Error& error) { finish({}, "This candidate has no code: " + prose(error.what())); });
  }

 private:
  Request requested_, shown_;
  Jobs jobs_;
};

class SourcePanel : public CandidatePanel {
 public:
  explicit SourcePanel(Workspace& workspace) : CandidatePanel(workspace) {
    form_ = make_choice("Form of the code", {}, [this](int) { show_code(); });
    copy_ = make_button("", "", [this] { workspace_.attempt("open the script", [this] { edit(); }); });
    copy_->hide();
    auto* find = new QLineEdit;
    find->setObjectName("Find");
    find->setPlaceholderText("Find in the code");
    find->setMaximumWidth(180);
    connect(find, &QLineEdit::textEdited, this, [this](const QString& text) { code_->find_text(text, false); });
    connect(find, &QLineEdit::returnPressed, this, [this, find] { code_->find_text(find->text(), true); });
    set_content(side_by_side(page_, headed(control_row({form_, description_, find, copy_}), code_), 0.4));
  }

 private:
  static constexpr int first_listing = 2;

  void refresh(unsigned parts) override {
    CandidatePanel::refresh(parts);
    page_->show_page(describe_kernel(), std::exchange(described_, workspace_.kernel()) != workspace_.kernel());
    if (waits_for_listing_) show_code();
  }

  Page describe_kernel() {
    const project::KernelId id = workspace_.kernel();
    const advice::KernelPage about = advice::kernel_page(compilation(), document(), id, workspace_.candidate());
    Page page;
    page.title(to_text(kernel().name), to_text(project::problem_text(kernel()) + " · " + workspace_.candidate().name));
    for (const std::string& sentence : about.bound) page.paragraph(to_text(sentence));
    if (about.limit.empty() || !workspace_.choices()[id].time) {
      if (workspace_.can_measure() && compilation().target.backend != Backend::sim)
        page.buttons({{"Measure what bounds it", [this, id] { workspace_.measure_baselines({id}); }}});
      if (!workspace_.device_obstacle().empty()) page.paragraph(how_to_measure({}), Tone::muted);
    }
    for (const advice::ScheduleParameter& parameter : about.parameters) {
      page.heading(QString("%1 = %2").arg(to_text(parameter.name)).arg(parameter.value));
      if (!parameter.meaning.empty()) page.explanation(to_text(parameter.meaning));
      QStringList legal;
      for (const int64_t value : parameter.legal) legal << QString::number(value);
      QStringList lines{"Legal here: " + legal.join(", ") + '.'};
      for (const auto& [value, reason] : parameter.rejected)
        lines << QString("Not %1: %2.").arg(QString::number(value), prose(reason));
      page.paragraph(lines.join('\n'), Tone::muted);
    }
    return page;
  }

  /// The forms of machine code that the target has.
  std::vector<std::pair<QString, project::MachineCode>> listings() const {
    if (source().target.backend == Backend::sim) return {};
    if (!source().target.is_gpu()) return {{"Assembly", project::MachineCode::assembly}};
    return {{"PTX", project::MachineCode::ptx}, {"SASS", project::MachineCode::assembly}};
  }

  int first_script() const { return first_listing + static_cast<int>(listings().size()); }

  /// The worker makes it, so it waits for the device's job rather than cancel that.
  void show_listing(project::MachineCode form) {
    const auto wanted = std::pair(shown(), form);
    waits_for_listing_ = listed_ != wanted;
    if (!waits_for_listing_) return code_->show_code(listing_, CodeView::Language::assembly);
    const bool waits = workspace_.busy() && asked_ != wanted;
    code_->show_code(waits ? "// This is compiled once the present job has ended." : "// Compiling…",
                     CodeView::Language::assembly);
    if (!workspace_.ready() || !is_current()) return;
    asked_ = wanted;
    workspace_.start_on_device(
        "Compiling the kernel", "list its code",
        [this, wanted](Workspace::Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
          QString text;
          const auto error = error_of([&] {
            const auto& [compiled, id, schedule] = wanted.first;
            text =
                to_text(project::compile_candidate(*now.session, *compiled, id, schedule, job.progress, wanted.second));
          });
          return [this, wanted, text = error ? "// " + prose(error->what()).simplified() : text] {
            listed_ = wanted;
            listing_ = text;
          };
        });
  }

  void show_view() override {
    const script::Template* shown = source().registry.find(template_name());
    files_ = shown && problem_.isEmpty() ? script::files_of(*shown) : std::vector<std::string>();
    QStringList forms{"Generated source", "IR"};
    for (const auto& listing : listings()) forms << listing.first;
    for (const std::string& file : files_) forms << "Weft Script: " + to_text(file);
    const int same = static_cast<int>(forms.indexOf(form_->currentText()));
    const bool showed_script = form_->currentText().startsWith("Weft Script");
    set_options(*form_, forms, same >= 0 ? same : showed_script && !files_.empty() ? first_script() : 0);
    description_->setText(to_text(view_.launch));
    show_code();
  }

  void show_code() {
    const int form = form_->currentIndex();
    if (form < 0) return;
    waits_for_listing_ = false;
    copy_->setVisible(form >= first_script());
    if (!problem_.isEmpty()) return code_->show_code("# " + problem_.simplified(), CodeView::Language::script);
    if (form == 0)
      return show_from(view_.source, CodeView::Language::cpp,
                       source().target.is_gpu() ? "extern \"C\"" : "static void run(");
    if (form == 1) return show_from(view_.ir, CodeView::Language::script, "kernel ");
    if (form < first_script()) return show_listing(listings().at(form - first_listing).second);
    const bool built_in = project::plugin_path(document().settings, file()).empty();
    copy_->setText(built_in ? "Edit a Copy…" : "Edit…");
    copy_->setToolTip(built_in ? "Start a plugin from this file. Its kernel competes with this one"
                               : "Edit this plugin");
    show_from(source().registry.source(file()), CodeView::Language::script, "kernel " + template_name() + '(');
  }

  const std::string& file() const { return files_.at(form_->currentIndex() - first_script()); }

  void edit() {
    const std::string path = project::plugin_path(document().settings, file());
    if (!path.empty()) return edit_script(workspace_, {to_text(file_stem(path)), to_text(read_file(path)), path});
    const script::Registry& registry = source().registry;
    const script::Copy copy = script::copy_of(registry, *registry.find(template_name()), file());
    edit_script(workspace_, {to_text(copy.kernel), to_text(copy.source)});
  }

  /// Scrolls past the helpers, to where the kernel begins.
  void show_from(const std::string& code, CodeView::Language language, const std::string& start) {
    code_->show_code(to_text(code), language);
    const size_t position = code.find(start);
    if (position != std::string::npos)
      code_->show_line(static_cast<int>(std::count(code.data(), &code[position], '\n')) + 1);
  }

  std::vector<std::string> files_;
  project::KernelId described_ = -1;
  std::pair<Request, project::MachineCode> asked_, listed_;
  QString listing_;
  bool waits_for_listing_ = false;
  PageView* page_ = new PageView("Kernel page");
  QComboBox* form_;
  QPushButton* copy_;
  ElidedLabel* description_ = new ElidedLabel;
  CodeView* code_ = new CodeView("Source");
};

class MappingPanel : public CandidatePanel {
 public:
  explicit MappingPanel(Workspace& workspace) : CandidatePanel(workspace) {
    auto* picture = new QWidget;
    auto* layout = column({drawing_, nothing_, control_row({owner_})});
    layout->setStretch(0, 1);
    layout->setStretch(1, 1);
    picture->setLayout(layout);
    owner_->setObjectName("Owner");
    description_->setText("Generating the kernel…");
    set_content(headed(control_row({description_}), side_by_side(table_, picture, 0.34)));
    table_->on_chosen = [this](int mapping) { draw(mapping); };
    drawing_->on_described = [this](const QString& text) { owner_->setText(text); };
  }

 private:
  void show_view() override {
    Rows rows{.table = {"mappings", "Task mappings", {{"Elements"}, {"Owners", Unit::count}, {"Mapping"}, {"Line"}}},
              .dispensable = {"Line"}};
    for (const script::MappingUse& mapping : view_.mappings) {
      QStringList extents;
      for (int64_t extent : mapping.shape) extents << QString::number(extent);
      std::set<int32_t> owners(mapping.owners.begin(), mapping.owners.end());
      owners.erase(-1);
      rows.table.rows.push_back(
          {extents.join("×").toStdString(), static_cast<double>(owners.size()), mapping.text,
           mapping.source.file ? *mapping.source.file + ':' + std::to_string(mapping.source.line) : ""});
    }
    rows.current = view_.mappings.empty() ? -1 : 0;
    table_->show_rows(rows);
    description_->setText(view_.launch.empty() ? title_ : title_ + " · " + to_text(view_.launch));
    draw(rows.current);
  }

  void draw(int mapping) {
    drawing_->show_mapping(mapping < 0 ? script::MappingUse() : view_.mappings[mapping], source().target.is_gpu());
    drawing_->setVisible(mapping >= 0);
    nothing_->setVisible(mapping < 0);
    table_->setVisible(mapping >= 0);
    nothing_->setText(
        problem_.isEmpty()
            ? "This candidate has no tile to draw. Select one that comes from a template, such as a matmul's."
            : problem_);
  }

  TableView* table_ = new TableView("Task mappings");
  MappingView* drawing_ = new MappingView;
  QLabel* nothing_ = make_hint();
  ElidedLabel* description_ = new ElidedLabel;
  ElidedLabel* owner_ = new ElidedLabel;
};

}  // namespace

Panel* make_source_panel(Workspace& workspace) { return new SourcePanel(workspace); }
Panel* make_mapping_panel(Workspace& workspace) { return new MappingPanel(workspace); }

}  // namespace weft::workbench
