#pragma once

#include "onnxruntime/fused_node.h"

namespace weft::provider {

/// The provider of one session.
class Provider : public OrtEp {
 public:
  explicit Provider(Compiler compiler);

 private:
  void claim_nodes(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims);
  void claim_parts(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims);

  const Compiler compiler_;
  std::map<std::string, PartFile> parts_;  ///< By the name of each of their outputs.
  std::exception_ptr failure_;
};

}  // namespace weft::provider
