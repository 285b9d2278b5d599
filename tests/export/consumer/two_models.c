/* Two libraries in one program. Each computes 3x + w, with its own weights and its own last error. */
#include <stdio.h>

#include "first.h"
#include "second.h"

int main(void) {
  first_model* model_1 = NULL;
  second_model* model_2 = NULL;
  first_context* context_1 = NULL;
  second_context* context_2 = NULL;
  if (first_model_create(NULL, &model_1) || first_context_create(model_1, &context_1)) return 1;
  if (second_model_create(NULL, &model_2) || second_context_create(model_2, &context_2)) return 2;
  first_model_destroy(model_1);
  second_model_destroy(model_2);

  float x[4] = {1, 1, 1, 1};
  float y[4];
  float z[4];
  const int64_t shape[2] = {1, 4};
  const weft_tensor tensors[3] = {{x, shape, 2, WEFT_FLOAT32, WEFT_HOST},
                                  {y, shape, 2, WEFT_FLOAT32, WEFT_HOST},
                                  {z, shape, 2, WEFT_FLOAT32, WEFT_HOST}};
  if (first_run(context_1, &tensors[0], 1, &tensors[1], 1, NULL)) return 3;
  if (first_run(context_1, &tensors[0], 1, &tensors[0], 1, NULL) != WEFT_INVALID_ARGUMENT) return 4;
  if (second_run(context_2, &tensors[1], 1, &tensors[2], 1, NULL)) return 5;
  printf("%g %g (%s) (%s)\n", y[1], z[1], first_last_error(), second_last_error());
  first_context_destroy(context_1);
  second_context_destroy(context_2);
  return 0;
}
