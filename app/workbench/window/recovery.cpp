#include "window/recovery.h"

#include <QDateTime>
#include <QDir>
#include <QFile>
#include <QFileInfo>
#include <QStandardPaths>
#include <QUuid>

#include "format.h"
#include "support/file.h"

// A draft is a project file. Beside it lie its lock, and a note with the paths of its model and its own project.

namespace weft::workbench {
namespace {

QDir folder() { return {QStandardPaths::writableLocation(QStandardPaths::AppDataLocation) + "/unsaved"}; }
std::string note_of(const std::string& path) { return path + ".origin"; }
QString lock_of(const std::string& path) { return to_text(path + ".lock"); }

}  // namespace

Recovery::Recovery(Workspace& workspace)
    : workspace_(workspace),
      path_(folder().filePath(QUuid::createUuid().toString(QUuid::Id128)).toStdString() +
            std::string(project::project_extension)),
      lock_(lock_of(path_)) {
  folder().mkpath(".");
  lock_.tryLock();
  timer_.setSingleShot(true);
  timer_.setInterval(1500);
  timer_.callOnTimeout([this] { update(); });
  workspace.listen(&timer_, changed::document, [this](unsigned) {
    if (!timer_.isActive()) timer_.start();
  });
}

Recovery::~Recovery() {
  jobs_.reset();
  discard(path_);
}

void Recovery::update() {
  const auto work = [path = path_, modified = workspace_.modified(), document = workspace_.document(),
                     project = workspace_.project_path(), origin = workspace_.origin()](const Jobs::Job&) {
    if (modified) {
      write_file(note_of(path), document.model + '\n' + project);
      project::save_document(document, path);
    } else {
      discard(path);
    }
    // Only now is the work that was recovered safe without its draft.
    if (origin.recovered) discard(origin.source);
    return [] {};
  };
  jobs_->start(work, [this](const Error& error) {
    workspace_.tell(QString("Cannot keep a copy of unsaved work: ") + error.what(), Tone::warning, false);
  });
}

std::vector<Recovery::Draft> Recovery::drafts() {
  std::vector<Draft> result;
  const QString pattern = '*' + to_text(std::string(project::project_extension));
  for (const QFileInfo& file : folder().entryInfoList({pattern}, QDir::Files, QDir::Time)) {
    const std::string path = file.filePath().toStdString();
    QLockFile lock(lock_of(path));
    lock.setStaleLockTime(0);
    QFile note(to_text(note_of(path)));
    if (!lock.tryLock() || !note.open(QIODevice::ReadOnly)) continue;
    const QString paths = note.readAll();
    const QString project = paths.section('\n', 1);
    result.push_back({{.source = path, .recovered = true, .project = project.toStdString()},
                      project.isEmpty() ? paths.section('\n', 0, 0) : project,
                      file.lastModified().toString("yyyy-MM-dd hh:mm")});
  }
  return result;
}

void Recovery::discard(const std::string& path) {
  QFile::remove(to_text(path));
  QFile::remove(to_text(note_of(path)));
}

}  // namespace weft::workbench
