/* Eight threads make 10,000 calls on one model, and then the interface is misused in every way that it can detect. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

#define EXPECT(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, net_last_error()), exit(1)

/* The sanitizers' count of the bytes in use. */
size_t __sanitizer_get_current_allocated_bytes(void);

static net_model* model;
static pthread_barrier_t barrier;

static void pause_for_count(void) {
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
}

static void* serve(void* argument) {
  const size_t thread = (size_t)argument;
  net_context* context = NULL;
  EXPECT(net_context_create(model, &context) == WEFT_OK);
  for (size_t call = 0; call < 1250; ++call) {
    if (call == 10) pause_for_count();
    const int64_t shape[2] = {(int64_t)((call * 7 + thread) % 65), 4};
    const size_t count = (size_t)shape[0] * 4;
    float* x = malloc(count * sizeof(float));
    float* y = malloc(count * sizeof(float));
    for (size_t i = 0; i < count; ++i) x[i] = (float)(call + thread);
    const weft_tensor input = {x, shape, 2, WEFT_FLOAT32, WEFT_HOST};
    const weft_tensor output = {y, shape, 2, WEFT_FLOAT32, WEFT_HOST};
    EXPECT(net_run(context, &input, 1, &output, 1, NULL) == WEFT_OK);
    for (size_t i = 0; i < count; ++i) EXPECT(y[i] == 3 * x[i] + (float)i);
    free(x);
    free(y);
  }
  pause_for_count();
  net_context_destroy(context);
  return NULL;
}

static size_t count_bytes(void) {
  pthread_barrier_wait(&barrier);
  const size_t bytes = __sanitizer_get_current_allocated_bytes();
  pthread_barrier_wait(&barrier);
  return bytes;
}

static void misuse(void) {
  net_model* other = model;
  net_context* context = NULL;
  weft_options options = WEFT_OPTIONS_INIT;
  options.weights_path = "missing";
  EXPECT(net_model_create(&options, &other) == WEFT_MISSING_WEIGHTS && other == NULL);
  options.size = 0;
  EXPECT(net_model_create(&options, &other) == WEFT_INVALID_ARGUMENT);
  EXPECT(net_model_create(NULL, NULL) == WEFT_INVALID_ARGUMENT);
  EXPECT(net_context_create(NULL, &context) == WEFT_INVALID_ARGUMENT);
  EXPECT(net_context_create(model, &context) == WEFT_OK);
  EXPECT(net_input(1) == NULL && net_output(1) == NULL && net_input(0)->dimensions[0]->max == 64);

  float values[8] = {0};
  int64_t shape[2] = {1, 4};
  const int64_t negative[2] = {-1, 4};
  const weft_tensor output = {values + 4, shape, 2, WEFT_FLOAT32, WEFT_HOST};
  const struct {
    weft_tensor input;
    weft_status status;
  } cases[] = {{{values, shape, 2, WEFT_INT32, WEFT_HOST}, WEFT_WRONG_TYPE},
               {{values, shape, 2, 99, WEFT_HOST}, WEFT_WRONG_TYPE},
               {{values, shape, 1, WEFT_FLOAT32, WEFT_HOST}, WEFT_WRONG_SHAPE},
               {{values, negative, 2, WEFT_FLOAT32, WEFT_HOST}, WEFT_WRONG_SHAPE},
               {{values, shape, -1, WEFT_FLOAT32, WEFT_HOST}, WEFT_INVALID_ARGUMENT},
               {{values, NULL, 2, WEFT_FLOAT32, WEFT_HOST}, WEFT_INVALID_ARGUMENT},
               {{NULL, shape, 2, WEFT_FLOAT32, WEFT_HOST}, WEFT_INVALID_ARGUMENT},
               {{values, shape, 2, WEFT_FLOAT32, WEFT_DEVICE}, WEFT_INVALID_ARGUMENT},
               {{values, shape, 2, WEFT_FLOAT32, WEFT_HOST}, WEFT_OK}};
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; ++i) {
    EXPECT(net_run(context, &cases[i].input, 1, &output, 1, NULL) == cases[i].status);
  }
  EXPECT(net_run(context, NULL, 1, &output, 1, NULL) == WEFT_INVALID_ARGUMENT);
  EXPECT(net_run(context, &output, 1, NULL, 0, NULL) == WEFT_INVALID_ARGUMENT);
  EXPECT(net_run(NULL, &output, 1, &output, 1, NULL) == WEFT_INVALID_ARGUMENT);
  EXPECT(net_output_shape(&output, 1, 1, shape) == WEFT_INVALID_ARGUMENT);
  net_context_destroy(context);
  net_context_destroy(NULL);
  net_model_destroy(NULL);
}

int main(void) {
  weft_options options = WEFT_OPTIONS_INIT;
  options.threads = 3;
  EXPECT(net_model_create(&options, &model) == WEFT_OK);
  pthread_t threads[8];
  pthread_barrier_init(&barrier, NULL, 9);
  for (size_t i = 0; i < 8; ++i) EXPECT(pthread_create(&threads[i], NULL, serve, (void*)i) == 0);
  const size_t early = count_bytes();
  const size_t late = count_bytes();
  EXPECT(late < early + 4096);
  for (size_t i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
  misuse();
  net_model_destroy(model);
  return 0;
}
