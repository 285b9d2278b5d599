#pragma once

#include <gtest/gtest.h>

#include "ir/print.h"
#include "script/registry.h"
#include "support/error.h"

namespace weft::script {

/// The first line of the kernels under test. Their bodies begin on line 2.
inline const std::string head = "kernel k(x: in strided T[R, C], y: out f32[R, C]) for softmax on cuda {\n";

inline Problem rows_of(const ir::Expr& columns = 256, DType type = DType::f16) {
  return {{{type, {64, columns}}, {DType::f32, {64, columns}}},
          {{"epsilon", ir::real(0.5)}, {"centred", ir::boolean(true)}},
          typical_gpu("sm_90")};
}

inline Template template_of(const std::string& source) {
  Registry registry;
  registry.add("k.weft", source);
  return registry.templates().at(0);
}

/// `body` follows a launch of 128 threads, from line 3 on.
inline Instance launched(const std::string& body, const Problem& problem = rows_of()) {
  return instantiate(template_of(head + "launch grid(R) block(128)\n" + body + "\n}"), problem, {});
}

/// The statements that are left of `body`, each after a bar.
inline std::string residue(const std::string& body, const Problem& problem = rows_of()) {
  ir::Kernel kernel = launched(body, problem).kernel;
  kernel.shared.clear();
  kernel.tensor_maps.clear();
  const std::string text = ir::to_string(kernel);
  std::string result;
  size_t start = text.find('\n', text.find("launch")) + 1;
  for (size_t end = text.find('\n', start); end + 1 < text.size(); end = text.find('\n', start)) {
    start = text.find_first_not_of(' ', start);
    result += (result.empty() ? "" : " | ") + text.substr(start, end - start);
    start = end + 1;
  }
  return result;
}

/// The message of the error that `action` must throw.
inline std::string error_of(const std::function<void()>& action, ErrorKind kind = ErrorKind::invalid) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  return "no error";
}

}  // namespace weft::script
