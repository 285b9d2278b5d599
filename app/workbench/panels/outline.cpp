// The lists beside the graph: the model's nodes by scope, with search, and what each pass did.

#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QScopedValueRollback>
#include <QStyledItemDelegate>
#include <QTreeWidget>

#include "format.h"
#include "links.h"
#include "panels/panel.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

constexpr int most_results = 300;
constexpr int quiet_role = Qt::UserRole + 1;

/// A row that selects a subject, and whose children are made when it is first opened.
struct Row : QTreeWidgetItem {
  Row(const QString& name, const QString& note, Subject shown, const QString& tooltip) : subject(std::move(shown)) {
    setText(0, name.simplified());
    setText(1, note);
    setToolTip(0, tooltip_text(tooltip));
  }

  void defer(std::function<QList<QTreeWidgetItem*>()> make) {
    make_children = std::move(make);
    setChildIndicatorPolicy(ShowIndicator);
  }

  void fill() {
    if (make_children) addChildren(std::exchange(make_children, nullptr)());
  }

  Subject subject;
  std::function<QList<QTreeWidgetItem*>()> make_children;
};

/// The name comes first. The note stands at the right where there is room for all of it, unless the name says it.
class RowDelegate : public QStyledItemDelegate {
 public:
  using QStyledItemDelegate::QStyledItemDelegate;

  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    QStyleOptionViewItem styled = option;
    if (index.data(quiet_role).toBool()) styled.palette.setColor(QPalette::Text, theme().muted);
    QStyledItemDelegate::paint(painter, styled, index);
    const QString name = index.data().toString();
    const QString note = index.siblingAtColumn(1).data().toString();
    const bool said = !index.model()->hasChildren(index) && name.contains(note);
    if (said || option.fontMetrics.horizontalAdvance(name + note) + 18 > option.rect.width()) return;
    painter->setPen(theme().muted);
    painter->drawText(option.rect.adjusted(0, 0, -5, 0), Qt::AlignRight | Qt::AlignVCenter, note);
  }

  QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    return QStyledItemDelegate::sizeHint(option, index) + QSize(0, 3);
  }
};

class TreePanel : public Panel {
 protected:
  TreePanel(Workspace& workspace, const QString& name) : Panel(workspace, changed::selection) {
    tree_->setObjectName(name);
    tree_->setAccessibleName(name);
    tree_->setColumnCount(2);
    tree_->setHeaderHidden(true);
    tree_->setUniformRowHeights(true);
    tree_->setIndentation(12);
    tree_->setTextElideMode(Qt::ElideMiddle);
    tree_->setFrameShape(QFrame::NoFrame);
    tree_->hideColumn(1);
    tree_->setItemDelegate(new RowDelegate(tree_));
    tree_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    tree_->header()->setSectionResizeMode(0, QHeaderView::Stretch);
    connect(tree_, &QTreeWidget::itemExpanded, this, [](QTreeWidgetItem* item) { static_cast<Row*>(item)->fill(); });
    connect(tree_, &QTreeWidget::itemSelectionChanged, this, [this] {
      if (updating_ || tree_->selectedItems().isEmpty()) return;
      const QScopedValueRollback choosing(choosing_, true);
      if (Subject subject = static_cast<Row*>(tree_->selectedItems().front())->subject) workspace_.select(subject);
    });
  }

  void show_rows(const QList<QTreeWidgetItem*>& rows) {
    const QScopedValueRollback updating(updating_, true);
    tree_->clear();
    tree_->addTopLevelItems(rows);
  }

  Row* node_row(int id, const QString& name) const {
    const onnx::Node& node = nodes(*workspace_.import())[id];
    return new Row(name, to_text(node.type), Subject::node(id), to_text(node.type + ": " + node.name));
  }

  QTreeWidget* tree_ = new QTreeWidget;
  bool updating_ = false;
  bool choosing_ = false;  ///< The selection comes from this tree.
};

class OutlinePanel : public TreePanel {
 public:
  explicit OutlinePanel(Workspace& workspace) : TreePanel(workspace, "Outline") {
    search_->setObjectName("Search");
    search_->setPlaceholderText("Name, type or shape");
    search_->setClearButtonEnabled(true);
    search_->addAction(icon("search"), QLineEdit::LeadingPosition);
    connect(search_, &QLineEdit::textChanged, this, [this] { list(); });
    connect(search_, &QLineEdit::returnPressed, this, [this] {
      QTreeWidgetItem* next = tree_->currentItem() ? tree_->itemBelow(tree_->currentItem()) : nullptr;
      tree_->setCurrentItem(next ? next : tree_->topLevelItem(0));
    });
    set_content(headed(control_row({search_}), tree_));
  }

 private:
  QString hint() const override { return {}; }

  void refresh(unsigned parts) override {
    if (parts & changed::model) haystacks_.clear();
    if ((parts & changed::model) || ((parts & changed::compilation) && !search_->text().isEmpty())) list();
    if ((parts & changed::selection) && !choosing_) follow_selection();
  }

  void list() {
    const QStringList words =
        search_->text().toLower().replace("×", "x").replace(", ", "x").split(' ', Qt::SkipEmptyParts);
    tree_->setRootIsDecorated(words.isEmpty());
    if (!words.isEmpty()) return show_rows(matches(words));
    std::vector<int> all(nodes(*workspace_.import()).size());
    std::iota(all.begin(), all.end(), 0);
    show_rows(level(all, 0));
    expand_large(*tree_->invisibleRootItem(), std::ssize(all) * 2 / 3);
  }

  /// A scope that holds most of the model tells nothing until it is open.
  static void expand_large(QTreeWidgetItem& parent, int64_t size) {
    for (int i = 0; i < parent.childCount(); ++i) {
      if (parent.child(i)->data(0, quiet_role).toBool() || parent.child(i)->text(1).toInt() <= size) continue;
      parent.child(i)->setExpanded(true);
      expand_large(*parent.child(i), size);
    }
  }

  /// The scopes at this depth and the nodes that lie in none, in the model's order; then one row for what is folded.
  QList<QTreeWidgetItem*> level(const std::vector<int>& ids, size_t depth) const {
    const auto& all = nodes(*workspace_.import());
    const auto computes = [&](int id) { return !is_folded(*workspace_.import(), all[id]); };
    std::map<std::string, std::vector<int>> scopes;
    std::map<std::string, int> sizes;
    for (int id : ids) {
      if (all[id].scope.size() <= depth) continue;
      scopes[all[id].scope[depth]].push_back(id);
      sizes[all[id].scope[depth]] += computes(id);
    }
    QList<QTreeWidgetItem*> rows;
    std::vector<int> folded;
    for (int id : ids) {
      const std::string* scope = all[id].scope.size() > depth ? &all[id].scope[depth] : nullptr;
      if (scope && sizes[*scope] > 1) {
        auto members = computes(id) ? scopes.extract(*scope) : decltype(scopes)::node_type();
        if (!members) continue;
        auto* row = new Row(to_text(*scope), QString::number(members.mapped().size()),
                            Subject::module(module_path(all[id], depth + 1)), to_text(*scope));
        row->setData(0, Qt::UserRole, to_text(*scope));
        row->defer([this, inner = std::move(members.mapped()), depth] { return level(inner, depth + 1); });
        rows << row;
      } else if (computes(id)) {
        rows << node_row(id, scope ? to_text(*scope) : to_text(all[id].name).section('/', -1));
      } else {
        folded.push_back(id);
      }
    }
    if (!folded.empty()) rows << folded_row(folded);
    return rows;
  }

  Row* folded_row(const std::vector<int>& ids) const {
    auto* row = new Row("constants", QString::number(ids.size()), {},
                        "Constants and arithmetic on shapes, which the graph leaves to the nodes that read them");
    row->setData(0, quiet_role, true);
    row->defer([this, ids] {
      QList<QTreeWidgetItem*> rows;
      for (int id : ids) rows << node_row(id, to_text(nodes(*workspace_.import())[id].name).section('/', -1));
      return rows;
    });
    return row;
  }

  QList<QTreeWidgetItem*> matches(const QStringList& words) {
    const project::Import& import = *workspace_.import();
    const auto normal = [](const QString& text) { return text.toLower().replace("×", "x").replace(", ", "x"); };
    for (size_t id = haystacks_.size(); id < nodes(import).size(); ++id) {
      const onnx::Node& node = nodes(import)[id];
      QStringList parts = to_texts(node.scope) << to_text(node.name) << to_text(node.type);
      for (const std::string& output : node.outputs) parts << to_text(output) << type_text(import, output);
      haystacks_.push_back(normal(parts.join(' ')));
    }
    const auto fits = [&](const QString& haystack) {
      return std::all_of(words.begin(), words.end(), [&](const QString& word) { return haystack.contains(word); });
    };
    QList<QTreeWidgetItem*> rows;
    int64_t count = 0;
    const auto add_nodes = [&](bool folded) {
      for (int id = 0; id < std::ssize(haystacks_); ++id) {
        const onnx::Node& node = nodes(import)[id];
        if (!fits(haystacks_[id]) || is_folded(import, node) != folded) continue;
        if (++count <= most_results) rows << node_row(id, to_text(node.name));
      }
    };
    add_nodes(false);
    for (size_t id = 0; workspace_.compilation() && id < compilation().kernels.size(); ++id) {
      const project::ModelKernel& found = compilation().kernels[id];
      const QString text = to_text(found.name + ' ' + project::problem_text(found));
      if (fits(normal(text)) && ++count <= most_results) {
        rows << new Row(to_text(found.name), "kernel", Subject::group(found.groups.front()), text);
      }
    }
    add_nodes(true);
    if (count == 0 || count > most_results) {
      rows << new Row(count == 0 ? "Nothing matches" : QString("and %1 more").arg(count - most_results), "", {}, "");
      rows.back()->setDisabled(true);
    }
    return rows;
  }

  void follow_selection() {
    const QScopedValueRollback updating(updating_, true);
    tree_->clearSelection();
    const std::set<Subject> subjects = counterparts(workspace_.compilation().get(), workspace_.selection());
    const project::Import& import = *workspace_.import();
    const auto node = std::find_if(subjects.begin(), subjects.end(), [&](const Subject& subject) {
      if (subject.kind != Subject::Kind::node) return false;
      return subject == workspace_.selection() || !is_folded(import, nodes(import)[subject.index]);
    });
    const Subject::Kind kind = workspace_.selection().kind;
    if (node == subjects.end() || kind == Subject::Kind::pass || kind == Subject::Kind::module) return;
    const auto child = [](QTreeWidgetItem* parent, const auto& wanted) -> Row* {
      for (int i = 0; parent && i < parent->childCount(); ++i) {
        if (auto* row = static_cast<Row*>(parent->child(i)); wanted(*row)) return row;
      }
      return nullptr;
    };
    QTreeWidgetItem* parent = tree_->invisibleRootItem();
    for (const std::string& scope : nodes(*workspace_.import())[node->index].scope) {
      Row* row = child(parent, [&](const Row& other) { return other.data(0, Qt::UserRole) == to_text(scope); });
      if (!row) break;
      row->fill();
      parent = row;
    }
    Row* constants = child(parent, [](const Row& other) { return other.data(0, quiet_role).toBool(); });
    if (constants && is_folded(import, nodes(import)[node->index])) {
      constants->fill();
      parent = constants;
    }
    if (Row* row = child(parent, [&](const Row& other) { return other.subject == *node; })) tree_->setCurrentItem(row);
  }

  QLineEdit* search_ = new QLineEdit;
  std::vector<QString> haystacks_;  ///< For each node, made at the first search.
};

class PassesPanel : public TreePanel {
 public:
  explicit PassesPanel(Workspace& workspace) : TreePanel(workspace, "Passes") { set_content(tree_); }

 private:
  void refresh(unsigned parts) override {
    if (!(parts & changed::compilation)) {
      if (!choosing_) tree_->clearSelection();
      return;
    }
    std::vector<std::string> order;
    std::map<std::string, int> counts;
    for (const graph::Change& change : compilation().graph.history) {
      if (counts[change.pass]++ == 0) order.push_back(change.pass);
    }
    QList<QTreeWidgetItem*> rows;
    for (const std::string& pass : order) {
      auto* row = new Row(to_text(pass), QString::number(counts[pass]), Subject::pass(pass),
                          to_text(pass) + ": " + count_text(counts[pass], "change"));
      row->defer([this, pass] { return changes_of(pass); });
      rows << row;
    }
    show_rows(rows);
  }

  QList<QTreeWidgetItem*> changes_of(const std::string& pass) const {
    QList<QTreeWidgetItem*> rows;
    for (const graph::Change& change : compilation().graph.history) {
      if (change.pass != pass || change.nodes.empty()) continue;
      rows << node_row(change.nodes.front(), to_text(nodes(*workspace_.import())[change.nodes.front()].name));
      rows.back()->setToolTip(0, tooltip_text(prose(change.description)));
    }
    return rows;
  }
};

}  // namespace

Panel* make_outline_panel(Workspace& workspace) { return new OutlinePanel(workspace); }
Panel* make_passes_panel(Workspace& workspace) { return new PassesPanel(workspace); }

}  // namespace weft::workbench
