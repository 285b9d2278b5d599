// Drives the real window, without a screen, for what the tests cannot do: real models, real devices and timings.

#include <sys/resource.h>

#include <QCommandLineParser>
#include <QTest>
#include <ctime>

#include "format.h"
#include "links.h"
#include "onnx/tensor_file.h"
#include "support/file.h"
#include "workbench/driver/driver.h"
#include "workbench/driver/models.h"

namespace weft::workbench {
namespace {

constexpr auto usage = R"(Commands:
  tune SOURCE -o FOLDER    Tune, measure baselines, verify; save the project, a report and every panel's screenshot.
  look SOURCE -o FOLDER    Only save the screenshots.
  speed SOURCE...          Time opening, expanding and repainting. "tower" stands for a graph of 40,000 nodes.
  stalls SOURCE            Go through every panel, then again while tuning, and report how long the window did not answer.
  pictures -o FOLDER       Make the pictures of docs/workbench.md.
  precision -o FOLDER      Make the picture of docs/quantising.md.)";

const QStringList panels{"Kernels",    "Timeline", "Roofline", "Memory",    "Tensor",   "Advice",    "Kernel",
                         "Candidates", "Tuning",   "Tiles",    "Baselines", "Accuracy", "Precision", "Runs",
                         "Changes",    "Log",      "Export",   "Sweep",     "Generate"};

struct Options {
  std::string folder;
  QString target;
  QString precision;
  QString budget;
  std::map<std::string, std::string> dimensions;
  QSize size;
  project::Environment environment;
  bool all_looks = false;
  bool trace = false;
};

void open(Driver& driver, const std::string& source, const Options& options) {
  driver.workspace().listen(&driver.window(), changed::log,
                            [&log = driver.workspace().log(), seen = std::make_shared<size_t>()](unsigned) {
                              for (; *seen < log.size(); ++*seen)
                                fmt::print("{} {}\n", log[*seen].time.toStdString(), log[*seen].text.toStdString());
                              fflush(stdout);
                            });
  driver.open(canonical_path(source));
  for (const auto& [list, option] : {std::pair("Target", options.target), std::pair("Precision", options.precision),
                                     std::pair("Tuning budget", options.budget)}) {
    if (!option.isEmpty()) driver.choose(list, option);
    driver.settle();
  }
  if (!options.dimensions.empty()) driver.set_shapes(options.dimensions);
}

void show_panel(Driver& driver, const QString& panel) {
  driver.show_tab("Details", panel);
  if (panel == "Kernel" || panel == "Tiles" || panel == "Memory" || panel == "Tensor") QTest::qWait(1500);
}

/// By time if there are times, and else by arithmetic.
void select_costliest(Driver& driver) {
  Workspace& workspace = driver.workspace();
  driver.show_tab("Details", "Kernels");
  if (!driver.rows("Kernels").at(0)["Share"].empty()) driver.click_row("Kernels", 0);
  workspace.select_kernel(workspace.choices().at(0).time ? workspace.kernel()
                                                         : largest_kernel(*workspace.compilation()));
  driver.settle();
}

void photograph(Driver& driver, const std::string& folder) {
  driver.screenshot(join_path(folder, "opened.png"));
  if (!driver.workspace().compilation()) return;
  select_costliest(driver);
  for (const QString& panel : panels) {
    if (panel == "Tuning" || panel == "Baselines") driver.show_tab("Views", panel == "Tuning" ? "Model" : "Kernels");
    if (panel == "Runs") driver.show_tab("Lists", "Passes");
    driver.settle();
    show_panel(driver, panel);
    driver.screenshot(join_path(folder, panel.toLower().toStdString() + ".png"));
  }
}

void photograph(Driver& driver, const Options& options) {
  if (!options.all_looks) return photograph(driver, options.folder);
  for (const QSize size : {QSize(1280, 720), QSize(1920, 1080)}) {
    for (const bool dark : {false, true}) {
      use_theme(dark);
      driver.window().resize(size);
      QTest::qWait(200);
      driver.run("Reset Layout");
      for (const auto& [tabs, tab] : {std::pair("Lists", "Nodes"), {"Details", "Kernels"}, {"Views", "Optimised"}}) {
        driver.show_tab(tabs, tab);
      }
      driver.workspace().select({});
      driver.settle();
      QTest::keyClick(&driver.graph(), Qt::Key_Home);
      photograph(driver, join_path(options.folder, fmt::format("{}-{}", size.width(), dark ? "dark" : "light")));
    }
  }
}

void tune(const std::string& source, const Options& options) {
  Driver driver(options.environment, options.size);
  open(driver, source, options);
  const std::string stem = join_path(options.folder, file_stem(source));
  for (const char* file : {".weftproj", ".html"}) remove_path(stem + file);
  driver.run("Tune");
  driver.save_as("Save Project As", stem + ".weftproj");
  for (const char* command : {"Measure Baselines", "Verify"}) {
    driver.run(command);
    driver.run("Save Project");
  }
  driver.run("Trace Accuracy");
  driver.save_as("Save Report as HTML", stem + ".html");
  fmt::print("{}\n", driver.text("Summary"));
  photograph(driver, options);
  driver.require_no_failure();
}

void look(const std::string& source, const Options& options) {
  Driver driver(options.environment, options.size);
  open(driver, source, options);
  if (options.trace) driver.run("Trace Accuracy");
  fmt::print("{}\n", driver.text("Summary"));
  photograph(driver, options);
}

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// The slowest repaint, in milliseconds, on the way from the whole graph in to its largest, with pans between.
double slowest_repaint(GraphView& view) {
  double slowest = 0;
  view.zoom_to_fit();
  for (int step = 0; step < 120; ++step) {
    const Stopwatch clock;
    step % 3 == 0 ? view.zoom_by(1.3) : QTest::keyClick(&view, step % 3 == 1 ? Qt::Key_Down : Qt::Key_Up);
    view.repaint();
    slowest = std::max(slowest, clock.seconds() * 1e3);
  }
  return slowest;
}

void speed(const QStringList& sources, const Options& options) {
  const TemporaryFolder folder;
  fmt::print("| Model | Nodes | Graph shows | Compiled | Expand all | Slowest repaint | Peak memory |\n");
  for (const QString& source : sources) {
    const std::string path = source == "tower" ? folder / "tower.onnx" : source.toStdString();
    if (source == "tower") write_tower(path, 4000, false);
    Driver driver(options.environment, options.size);
    const auto* view = static_cast<GraphView*>(driver.window().findChild<QWidget*>("graph"));
    const Stopwatch opening;
    driver.window().open({path});
    driver.wait_until("the graph", [&] { return view->scene() || !driver.text("Notice").empty(); });
    driver.require_no_failure();
    driver.graph().repaint();
    const double shown = opening.seconds();
    driver.settle();
    const double compiled = opening.seconds();
    driver.show_tab("Views", "Model");
    driver.settle();
    const Stopwatch expanding;
    driver.run("Expand All");
    const double expanded = expanding.seconds();
    double repaint = slowest_repaint(driver.graph());
    driver.run("Optimised View");
    repaint = std::max(repaint, slowest_repaint(driver.graph()));
    fmt::print("| {} | {} | {:.2f} s | {:.2f} s | {:.2f} s | {:.0f} ms | {:.0f} MB |\n", source.toStdString(),
               driver.workspace().import()->model->onnx.graph.nodes.size(), shown, compiled, expanded, repaint,
               peak_megabytes());
    driver.require_no_failure();
  }
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// The longest time that the window did not answer. On a busy machine, only the thread's own time means anything.
class StallWatch {
 public:
  StallWatch() {
    pulse_.callOnTimeout([this] { note(); });
    pulse_.start(5);
  }

  void measure(const QString& what, const std::function<void()>& action) {
    note();
    longest_ = longest_work_ = 0;
    action();
    note();
    fmt::print("| {} | {:.0f} ms | {:.0f} ms |\n", what.toStdString(), longest_ * 1e3, longest_work_ * 1e3);
  }

 private:
  void note() {
    longest_ = std::max(longest_, std::exchange(since_, {}).seconds());
    const double now = thread_seconds();
    longest_work_ = std::max(longest_work_, now - std::exchange(worked_, now));
  }

  QTimer pulse_;
  Stopwatch since_;
  double worked_ = thread_seconds();
  double longest_ = 0;
  double longest_work_ = 0;
};

void stalls(const std::string& source, Options options) {
  const TemporaryFolder cache;
  if (options.environment.cache.empty()) options.environment.cache = cache.path();
  options.budget = "for 30 s";
  Driver driver(options.environment, options.size);
  open(driver, source, options);
  fmt::print("| Step | Longest stall | In CPU time |\n");
  StallWatch watch;
  watch.measure("Compiling again", [&] { driver.run("Compile Again"); });
  for (const char* view : {"Model View", "Kernels View", "Optimised View"})
    watch.measure(view, [&] { driver.run(view); });
  const auto visit_panels = [&](const QString& when) {
    for (const QString& panel : panels) {
      watch.measure(panel + when, [&] {
        driver.show_tab("Details", panel);
        QTest::qWait(300);
        const auto kernels = static_cast<int>(driver.workspace().choices().size());
        driver.workspace().select_kernel((driver.workspace().kernel() + 1) % kernels);
        QTest::qWait(700);
      });
    }
  };
  const bool measures = driver.is_enabled("Tune");
  if (measures) watch.measure("Timing", [&] { driver.run("Time the Model"); });
  visit_panels("");
  if (!measures) return;
  driver.settle();
  driver.trigger("Tune");
  visit_panels(", while tuning");
  if (!driver.is_enabled("Cancel")) return;
  const Stopwatch cancelling;
  driver.run("Cancel");
  fmt::print("Cancelling took {:.0f} ms.\n", cancelling.seconds() * 1e3);
}

const fusion::Group& selected_group(Workspace& workspace) {
  return workspace.compilation()->partition.groups[workspace.selection().index];
}

void pictures(const Options& options) {
  Driver driver(options.environment, {1366, 768});
  Workspace& workspace = driver.workspace();
  const auto save = [&](const std::string& name, QWidget* part = nullptr) {
    driver.settle();
    driver.screenshot(join_path(options.folder, "workbench-" + name + ".png"), part);
  };
  const auto save_panel = [&](const QString& panel) {
    show_panel(driver, panel);
    save(panel.toLower().toStdString(), &driver.find<QWidget>("Details"));
  };
  driver.press("convnet");
  driver.settle();
  driver.show_tab("Views", "Model");
  save("model");
  driver.show_tab("Views", "Optimised");
  driver.run("Tune");
  select_costliest(driver);
  for (const char* panel : {"Tuning", "Candidates", "Timeline"}) save_panel(panel);
  driver.run("Measure Baselines");
  for (const char* panel : {"Baselines", "Kernel", "Memory", "Tensor"}) {
    show_panel(driver, panel);
    if (panel == std::string_view("Tensor")) driver.choose("Tensor", "weight");
    save_panel(panel);
  }
  driver.run("Trace Accuracy");
  save_panel("Accuracy");

  select_costliest(driver);
  const graph::Graph& graph = workspace.compilation()->graph;
  driver.click_in_graph(Subject::tensor(graph[graph.operators[selected_group(workspace).anchor].output].name));
  driver.click_link("Split here");
  save("split");
  save_panel("Runs");
  driver.run("Find What to Try");
  save_panel("Advice");

  driver.choose("Target", "cuda:sm_90");
  driver.settle();
  driver.choose("Precision", "fp16");
  driver.settle();
  select_costliest(driver);
  driver.run("Dark Theme");
  save_panel("Tiles");
  driver.require_no_failure();
}

/// Quantises the sample network within an error, on random images.
void precision(const Options& options) {
  Driver driver(options.environment, options.size);
  const TemporaryFolder folder;
  onnx::write_tensor(folder / "samples.npy", {"", graph::Array::random(DType::f32, {16, 3, 64, 64}, 1)});
  driver.press("convnet");
  driver.settle();
  show_panel(driver, "Precision");
  driver.answer_with_file(folder / "samples.npy");
  driver.choose("Samples", "From a file");
  driver.type("Largest error", "0.012");
  driver.press("Measure Layers");
  driver.settle();
  driver.click_row("Layers", 4);
  driver.settle();
  driver.screenshot(join_path(options.folder, "workbench-precision.png"));
  driver.require_no_failure();
  if (!options.all_looks) return;
  driver.run("Dark Theme");
  driver.screenshot(join_path(options.folder, "workbench-precision-dark.png"));
}

int run(const QStringList& arguments) {
  QCommandLineParser parser;
  parser.setApplicationDescription(usage);
  parser.addHelpOption();
  parser.addOptions({{"o", "Where files go.", "folder", "."},
                     {"target", "How its entry in the list of targets begins: cpu, cuda.", "target"},
                     {"precision", "fp32, tf32, fp16 or bf16.", "precision"},
                     {"budget", "How its entry in the list begins: \"for 1 min\".", "budget"},
                     {"dim", "The size of an open dimension.", "name=size"},
                     {"size", "Of the window.", "size", "1920x1080"},
                     {"cache", "The tuning cache.", "folder"},
                     {"dark", "Use the dark theme."},
                     {"all", "Take the screenshots in both themes, at 1280x720 and 1920x1080."},
                     {"trace", "Trace accuracy before looking."}});
  parser.process(arguments);
  const QString size = parser.value("size");
  Options options{canonical_path(parser.value("o").toStdString()), parser.value("target"), parser.value("precision"),
                  parser.value("budget")};
  options.size = {size.section('x', 0, 0).toInt(), size.section('x', 1).toInt()};
  options.all_looks = parser.isSet("all");
  options.trace = parser.isSet("trace");
  options.environment.cache = parser.value("cache").toStdString();
  for (const QString& entry : parser.values("dim")) {
    options.dimensions[entry.section('=', 0, -2).toStdString()] = entry.section('=', -1).toStdString();
  }
  use_theme(parser.isSet("dark"));

  const QString command = parser.positionalArguments().value(0);
  const QStringList sources = parser.positionalArguments().mid(1);
  const std::string source = sources.value(0).toStdString();
  const std::map<QString, std::function<void()>> commands{
      {"tune", [&] { tune(source, options); }},    {"look", [&] { look(source, options); }},
      {"speed", [&] { speed(sources, options); }}, {"stalls", [&] { stalls(source, options); }},
      {"pictures", [&] { pictures(options); }},    {"precision", [&] { precision(options); }}};
  if (!commands.contains(command) || sources.isEmpty() != (command == "pictures" || command == "precision"))
    parser.showHelp(2);
  const auto error = error_of([&] {
    make_folders(options.folder);
    commands.at(command)();
  });
  if (error) fmt::print(stderr, "error: {}\n", error->what());
  return error ? 1 : 0;
}

}  // namespace
}  // namespace weft::workbench

int main(int argc, char** argv) {
  weft::workbench::start_application();
  return weft::workbench::run({argv, argv + argc});
}
