// A language model: its limits and entries, the time of a token, and a prompt to continue.

#include "panels/decoder.h"

#include <QLineEdit>
#include <QPlainTextEdit>
#include <set>

#include "decoder/decoder.h"
#include "format.h"
#include "measure/step_times.h"
#include "project/generate.h"
#include "widgets/chart.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

void change_limits(Workspace& workspace, const QString& description, int64_t context, int64_t sequences,
                   const std::string& entry = "") {
  project::Settings settings = workspace.document().settings;
  settings.context = context;
  settings.sequences = context > 0 ? sequences : 1;
  settings.entry = entry;
  settings.dimensions.clear();
  settings.shapes.clear();
  settings.bindings.clear();
  workspace.change_settings(description, settings);
}

class DecoderPanel : public Panel {
 public:
  explicit DecoderPanel(Workspace& workspace)
      : Panel(workspace, changed::document | changed::results | changed::activity) {
    context_ = make_choice("Context", {}, [this](int) {
      change_limits(workspace_, "Context " + context_->currentText(), context_->currentText().toLongLong(),
                    document().settings.sequences);
    });
    sequences_ = make_choice("Sequences", {}, [this](int) {
      change_limits(workspace_, "Sequences " + sequences_->currentText(), document().settings.context,
                    sequences_->currentText().toLongLong());
    });
    time_ =
        make_button("Time Steps", "Time a step with its sampling, over batch and context", [this] { time_steps(); });
    generate_ = make_button("Generate", "Continue the prompt, as the exported library would", [this] { generate(); });
    prompt_->setObjectName("Prompt");
    prompt_->setPlaceholderText("A text to continue");
    connect(prompt_, &QLineEdit::returnPressed, generate_, &QPushButton::click);
    text_->setObjectName("Generated text");
    text_->setReadOnly(true);
    text_->setPlaceholderText("The model's text comes here. It needs a tokenizer.json beside the model.");
    speed_->setObjectName("Generation speed");
    speed_->setWordWrap(true);
    speed_->setMargin(2);
    sequences_->setToolTip("The largest batch: how many sequences a step can continue at once");

    QWidget* limits =
        control_row({new QLabel("Context"), context_, new QLabel("Sequences"), sequences_, time_, nullptr});
    auto* answer = new QWidget;
    answer->setLayout(column({text_, speed_}));
    set_content(side_by_side(headed(limits, chart_), headed(control_row({prompt_, generate_}), answer), 0.6));
  }

 private:
  QString hint() const override {
    return project::takes_cache(*workspace_.import()->model)
               ? ""
               : "This is for a language model that takes its key-value cache as inputs.";
  }

  static void offer(QComboBox& box, std::set<int64_t> numbers, int64_t own) {
    const auto place = numbers.insert(own).first;
    QStringList options;
    for (const int64_t number : numbers) options << (number == 0 ? "none: cache as ports" : QString::number(number));
    set_options(box, options, static_cast<int>(std::distance(numbers.begin(), place)));
  }

  void refresh(unsigned) override {
    const project::Import& import = *workspace_.import();
    if (std::exchange(model_hash_, import.model->hash) != import.model->hash) {
      times_.clear();
      text_->clear();
      speed_->clear();
    }
    for (QWidget* widget : {time_, generate_}) widget->setEnabled(import.decoder && workspace_.can_measure());
    sequences_->setEnabled(import.decoder != nullptr);
    // While an edit is on its way, the lists keep showing what the user chose.
    if (workspace_.busy() && context_->count() > 0) return;
    offer(*context_, {0, 32, 128, 512, 1024, 2048, 4096, 8192, 32768}, document().settings.context);
    offer(*sequences_, {1, 2, 4, 8, 16, 32, 64}, document().settings.sequences);
    chart_->show_plot(plot());
  }

  Plot plot() const {
    Plot plot{"A step with its sampling" +
                  QString(timed_.empty() || timed_ == workspace_.fingerprint() ? "" : " (out of date)"),
              {.label = "Context, in tokens", .from_zero = true, .whole = true},
              {.label = "Time", .time = true, .from_zero = true},
              {},
              workspace_.import()->decoder
                  ? how_to_measure(
                        "Press Time Steps to see what a token costs, up to this context and for this many sequences.")
                  : "Choose a context, and the model keeps its own cache."};
    std::vector<Series>& all = plot.series;
    int64_t shown = 0;
    for (const auto& [batch, context, us, floor_us] : times_) {
      if (std::exchange(shown, batch) != batch) {
        const QColor colour = theme().hue(static_cast<int>(all.size() / 3));
        all.push_back({QString("batch %1").arg(batch), Series::Form::line, colour});
        all.push_back({"", Series::Form::points, colour});
        all.push_back({QString("its memory floor (estimate)"), Series::Form::line, colour, true});
      }
      const auto x = static_cast<double>(context);
      const QString tip = QString("Batch %1, context %2: %3").arg(batch).arg(context).arg(time_text(us));
      for (const int back : {3, 2}) all[all.size() - back].points.push_back({x, us, tip});
      all.back().points.push_back({x, floor_us, "Reading the weights and the cache: " + time_text(floor_us)});
    }
    return plot;
  }

  void time_steps() {
    workspace_.start_on_device(
        "Timing steps", "time the steps", [this](Workspace::Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
          return [this, fingerprint = now.fingerprint(),
                  times = project::time_steps(*now.session, *now.compilation, now.document, job.progress)] {
            times_ = times;
            timed_ = fingerprint;
            workspace_.tell("Timed the steps.", Tone::normal, false);
            chart_->show_plot(plot());
          };
        });
  }

  void generate() {
    text_->setPlainText(prompt_->text());
    speed_->clear();
    const auto work = [this, prompt = prompt_->text().toStdString()](Workspace::Snapshot& now,
                                                                     const Jobs::Job& job) -> Jobs::Reply {
      const auto show = [&](const std::string& piece) {
        job.send([this, piece] {
          text_->moveCursor(QTextCursor::End);
          text_->insertPlainText(to_text(piece));
        });
      };
      const project::Generated generated = project::generate(*now.session, *now.compilation, now.document,
                                                             {.prompt = prompt, .listener = show}, job.progress);
      return [this, sentence = describe(generated)] { speed_->setText(to_text(sentence)); };
    };
    workspace_.start_on_device("Generating", "generate", work);
  }

  std::string model_hash_;
  std::vector<project::StepTime> times_;
  std::string timed_;  ///< The fingerprint that they are of.
  QComboBox* context_;
  QComboBox* sequences_;
  QPushButton* time_;
  QPushButton* generate_;
  QLineEdit* prompt_ = new QLineEdit;
  QPlainTextEdit* text_ = new QPlainTextEdit;
  QLabel* speed_ = new QLabel;
  Chart* chart_ = new Chart("Time of a token");
};

}  // namespace

Panel* make_decoder_panel(Workspace& workspace) { return new DecoderPanel(workspace); }

QWidget* make_entry_choice(Workspace& workspace) {
  static const QStringList entries{"step", "prompt", "encode"};
  QComboBox* box = make_choice("Entry", {}, [&workspace](int entry) {
    const project::Settings& settings = workspace.document().settings;
    change_limits(workspace, "Entry " + entries[entry], settings.context, settings.sequences,
                  entries[entry].toStdString());
  });
  box->setToolTip("The entry that is shown, timed and tuned here: a step makes one token, and a prompt reads many");
  box->hide();
  workspace.listen(box, changed::model | changed::activity, [box, &workspace](unsigned parts) {
    const project::Import* import = workspace.import().get();
    box->setVisible(import && import->decoder);
    // While an edit is on its way, the list keeps showing what the user chose.
    if (box->isHidden() || (!(parts & changed::model) && workspace.busy())) return;
    QStringList options = entries.first(import->decoder->encoder ? 3 : 2);
    for (QString& option : options) option += " entry";
    set_options(*box, options, static_cast<int>(entries.indexOf(to_text(import->entry))));
  });
  return box;
}

}  // namespace weft::workbench
