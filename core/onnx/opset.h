#pragma once

#include <onnx/onnx_pb.h>

#include "onnx/editor.h"

// Rewriting nodes for a later opset. Private to the editor: it is in terms of ONNX's generated messages.

namespace weft::onnx {

namespace proto = ::onnx;
using NodeList = google::protobuf::RepeatedPtrField<proto::NodeProto>;

struct OpsetChange {
  int64_t from = 0;
  int64_t to = 0;  ///< From 13 to 21.
  FactFinder facts;
  std::function<std::string(const std::string&)> fresh_name;
  /// The Constant nodes that were added to the list so far, by their values, so that equal ones are shared.
  std::map<std::string, std::string> constants;
};

/// Appends the nodes that mean at the new opset what `node`, with its subgraphs, meant at the old one.
void append_raised(proto::NodeProto node, OpsetChange& change, NodeList& nodes);
void raise_all(NodeList& nodes, OpsetChange change);

bool is_own_domain(const std::string& domain);
/// It is named as its output.
proto::NodeProto make_node(const std::string& type, const Editor::Names& inputs, const std::string& output,
                           const Editor::Integers& attributes = {});

}  // namespace weft::onnx
