// The entry points that the server calls.

#include "triton/model.h"

namespace weft::triton {
namespace {

/// No exception crosses the interface.
TRITONSERVER_Error* guarded(const auto& action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception&) {
    return current_error();
  }
}

Model* state_of(TRITONBACKEND_Model* model) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelState(model, &state));
  return static_cast<Model*>(state);
}

Instance* state_of(TRITONBACKEND_ModelInstance* instance) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelInstanceState(instance, &state));
  return static_cast<Instance*>(state);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the server looks for these names.
extern "C" {

TRITONSERVER_Error* TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  return guarded([&] { check(TRITONBACKEND_ModelSetState(model, new Model(model))); });
}

TRITONSERVER_Error* TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* model) {
  return guarded([&] { delete state_of(model); });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* instance) {
  return guarded([&] {
    TRITONBACKEND_Model* handle = nullptr;
    int32_t device = 0;
    check(TRITONBACKEND_ModelInstanceModel(instance, &handle));
    check(TRITONBACKEND_ModelInstanceDeviceId(instance, &device));
    Model& model = *state_of(handle);
    if (!model.library().on_gpu()) device = 0;
    const auto make = model.library().decoder() != nullptr ? make_streamer : make_batcher;
    check(TRITONBACKEND_ModelInstanceSetState(instance, make(model, instance, device).release()));
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* instance) {
  return guarded([&] { delete state_of(instance); });
}

/// It returns no error, which would tell the server that the requests are still its own.
TRITONSERVER_Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                       TRITONBACKEND_Request** given, uint32_t count) {
  Requests requests;
  for (TRITONBACKEND_Request* request : std::span(given, count))
    requests.push_back(std::make_unique<Request>(instance, request));
  state_of(instance)->execute(std::move(requests));
  return nullptr;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace weft::triton
