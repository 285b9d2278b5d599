#pragma once

#include "tuner/document.h"

// The `.weftproj` file.

namespace weft::project {

using tuner::Document;

inline constexpr std::string_view project_extension = ".weftproj";
inline constexpr int project_version = 2;

bool is_project_path(const std::string& path);
/// Reads a project, or makes a new document for a model. The model is not opened, and may have moved.
/// A broken project, or one of a newer version, throws `ErrorKind::invalid`.
Document open_document(const std::string& path);
/// Replaces the file all at once, or not at all.
void save_document(const Document& document, const std::string& path);
/// The text of the file, were it saved in `folder`. Equal documents give equal text.
std::string to_text(const Document& document, const std::string& folder);

/// For saving `document` over `earlier`, from which it does not come: adds the runs, decisions and measurements of that
/// one. Where both chose a kernel's schedule, the earlier choice stays unless the document was `tuned` just now.
Document keep_earlier_work(Document document, const Document& earlier, bool tuned);

/// The document with the model's path and hash, and a target. If the model has changed, the stale decisions go.
Document reconcile(const compiler::Compilation& compilation, Document document);

/// The options of `weft` that give the document's settings and decisions, for its model.
std::vector<std::string> to_arguments(const Document& document);
/// The shell command that runs `weft VERB` on the document's model, with `arguments` at its end.
std::string command_line(const Document& document, const std::string& verb,
                         const std::vector<std::string>& arguments = {});

}  // namespace weft::project
