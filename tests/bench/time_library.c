/* Runs and times a library that was exported under the name "model", through its C interface alone.
 *
 *     time_library FOLDER CPU_THREADS
 *
 * Loads FOLDER/input_N.bin. For each number of seconds on standard input, it then prints a line of samples in
 * microseconds. On a GPU the tensors stay on the device, and a sample is the mean of ten runs back to back between
 * two events. At the end it writes FOLDER/output_N.bin, so that what is checked is the last run that was timed.
 */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

enum { gpu_batch = 10, least_samples = 8, alignment = 64 };

/* The few functions of the CUDA driver that this needs, declared here so that it builds without the toolkit. */
static struct {
  int (*init)(unsigned);
  int (*retain_context)(void**, int);
  int (*set_context)(void*);
  int (*allocate)(void**, size_t);
  int (*copy)(void*, const void*, size_t);
  int (*synchronize)(void);
  int (*create_stream)(void**, unsigned);
  int (*create_event)(void**, unsigned);
  int (*record)(void*, void*);
  int (*wait)(void*);
  int (*elapsed)(float*, void*, void*);
} cuda;

static int on_gpu;
static void *stream, *start_event, *stop_event;
static model_context* context;
static weft_tensor *inputs, *outputs;

static void require(int condition, const char* what, const char* detail) {
  if (condition) return;
  fprintf(stderr, "time_library: %s %s\n", what, detail);
  exit(1);
}

static void check(weft_status status) { require(status == WEFT_OK, "the library says:", model_last_error()); }

static void check_cuda(int status) {
  char number[16];
  if (status == 0) return;
  snprintf(number, sizeof number, "%d", status);
  require(0, "CUDA error", number);
}

static void load(void* driver, void* function, const char* name) {
  void* address = dlsym(driver, name);
  require(address != NULL, "the driver lacks", name);
  memcpy(function, &address, sizeof address);
}

static void start_gpu(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* primary = NULL;
  require(driver != NULL, "cannot load", "libcuda.so.1");
  load(driver, &cuda.init, "cuInit");
  load(driver, &cuda.retain_context, "cuDevicePrimaryCtxRetain");
  load(driver, &cuda.set_context, "cuCtxSetCurrent");
  load(driver, &cuda.allocate, "cuMemAlloc_v2");
  load(driver, &cuda.copy, "cuMemcpy");
  load(driver, &cuda.synchronize, "cuCtxSynchronize");
  load(driver, &cuda.create_stream, "cuStreamCreate");
  load(driver, &cuda.create_event, "cuEventCreate");
  load(driver, &cuda.record, "cuEventRecord");
  load(driver, &cuda.wait, "cuEventSynchronize");
  load(driver, &cuda.elapsed, "cuEventElapsedTime");
  check_cuda(cuda.init(0));
  check_cuda(cuda.retain_context(&primary, 0));
  check_cuda(cuda.set_context(primary));
  check_cuda(cuda.create_stream(&stream, 1 /* non-blocking */));
  check_cuda(cuda.create_event(&start_event, 0));
  check_cuda(cuda.create_event(&stop_event, 0));
}

static size_t bytes_of(const weft_port* port) {
  size_t bytes = (size_t)port->element_size;
  for (int32_t axis = 0; axis < port->rank; ++axis) bytes *= (size_t)port->typical_shape[axis];
  return bytes;
}

static void* allocate(size_t bytes) {
  void* memory = aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  require(memory != NULL, "out of", "memory");
  return memset(memory, 0, bytes);
}

static FILE* open_tensor(const char* folder, const char* role, size_t number, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s_%zu.bin", folder, role, number);
  FILE* file = fopen(path, mode);
  require(file != NULL, "cannot open", path);
  return file;
}

/* A tensor on the library's device, with the file's values if there is one. */
static weft_tensor make_tensor(const weft_port* port, FILE* file) {
  const size_t bytes = bytes_of(port);
  void* values = allocate(bytes);
  weft_tensor tensor = {values, port->typical_shape, port->rank, port->type, on_gpu ? WEFT_DEVICE : WEFT_HOST};
  if (file != NULL) {
    require(fread(values, 1, bytes, file) == bytes && fgetc(file) == EOF, "the wrong size for", port->name);
    fclose(file);
  }
  if (on_gpu) {
    check_cuda(cuda.allocate(&tensor.data, bytes + 1));
    check_cuda(cuda.copy(tensor.data, values, bytes));
    check_cuda(cuda.synchronize());
    free(values);
  }
  return tensor;
}

static void save_tensor(const weft_port* port, const weft_tensor* tensor, FILE* file) {
  const size_t bytes = bytes_of(port);
  void* values = allocate(bytes);
  if (on_gpu) {
    check_cuda(cuda.synchronize());
    check_cuda(cuda.copy(values, tensor->data, bytes));
  } else {
    memcpy(values, tensor->data, bytes);
  }
  require(fwrite(values, 1, bytes, file) == bytes && fclose(file) == 0, "cannot write", port->name);
  free(values);
}

static void run(void) { check(model_run(context, inputs, model_input_count(), outputs, model_output_count(), stream)); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double sample(void) {
  if (!on_gpu) {
    const double start = now();
    run();
    return 1e6 * (now() - start);
  }
  float milliseconds = 0;
  check_cuda(cuda.record(start_event, stream));
  for (int i = 0; i < gpu_batch; ++i) run();
  check_cuda(cuda.record(stop_event, stream));
  check_cuda(cuda.wait(stop_event));
  check_cuda(cuda.elapsed(&milliseconds, start_event, stop_event));
  return 1e3 * milliseconds / gpu_batch;
}

int main(int count, char** arguments) {
  require(count == 3, "usage:", "time_library FOLDER CPU_THREADS");
  const char* folder = arguments[1];
  on_gpu = strcmp(model_device(), "cuda") == 0;
  if (on_gpu) start_gpu();
  model_model* model = NULL;
  weft_options options = WEFT_OPTIONS_INIT;
  options.threads = (int32_t)strtol(arguments[2], NULL, 10);
  check(model_model_create(&options, &model));
  check(model_context_create(model, &context));

  inputs = allocate(model_input_count() * sizeof *inputs);
  outputs = allocate(model_output_count() * sizeof *outputs);
  for (size_t i = 0; i < model_input_count(); ++i) {
    inputs[i] = make_tensor(model_input(i), open_tensor(folder, "input", i, "rb"));
  }
  for (size_t i = 0; i < model_output_count(); ++i) outputs[i] = make_tensor(model_output(i), NULL);

  for (double seconds = 0; scanf("%lf", &seconds) == 1;) {
    const double deadline = now() + seconds;
    for (int i = 0; i < least_samples || now() < deadline; ++i) printf("%.2f ", sample());
    puts("");
    fflush(stdout);
  }
  for (size_t i = 0; i < model_output_count(); ++i) {
    save_tensor(model_output(i), &outputs[i], open_tensor(folder, "output", i, "wb"));
  }
  model_context_destroy(context);
  model_model_destroy(model);
  return 0;
}
