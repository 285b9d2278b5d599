#pragma once

// ONNX Runtime's interface. The host passes its functions in, so nothing links against it.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>
#include <optional>
#include <string>

#include "runtime/dtype.h"
#include "runtime/error.h"
#include "support/error.h"

namespace weft::provider {

inline constexpr const char* provider_name = "weft";
inline constexpr uint32_t nvidia_vendor = 0x10de;

/// No exception crosses the interface. On `ORT_EP_FAIL`, Python's session falls back to the next provider.
OrtStatus* guarded(const auto& action) noexcept {
  const auto report = [](bool callers_fault, const std::exception& error) {
    return Ort::GetApi().CreateStatus(callers_fault ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL, error.what());
  };
  try {
    action();
    return nullptr;
  } catch (const Error& error) {
    return report(error.kind() == ErrorKind::invalid, error);
  } catch (const runtime::Error& error) {
    const runtime::Status status = error.status();
    return report(status == runtime::Status::wrong_shape || status == runtime::Status::invalid_argument, error);
  } catch (const std::exception& error) {
    return report(false, error);
  }
}

inline void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& text) {
  Ort::ThrowOnError(Ort::GetApi().Logger_LogMessage(logger, level, text.c_str(), provider_name, 0, ""));
}

/// Nothing for a type that an exported library's ports cannot have.
inline std::optional<DType> port_type(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return DType::boolean;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return DType::i8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16: return DType::i16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return DType::i32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return DType::i64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return DType::u8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16: return DType::u16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32: return DType::u32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64: return DType::u64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return DType::f16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return DType::bf16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return DType::f32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return DType::f64;
    default: return std::nullopt;
  }
}

}  // namespace weft::provider
