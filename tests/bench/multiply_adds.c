/* Prints the GFLOP/s that a loop of nothing but multiply-adds reaches on the threads that OMP_NUM_THREADS gives it. */
#include <omp.h>
#include <stdio.h>

#ifdef __AVX512F__
enum { lanes = 16 };
#elif defined(__AVX__)
enum { lanes = 8 };
#else
enum { lanes = 4 };
#endif
enum { chains = 12, steps = 100000, tasks = 256 };

typedef float vector __attribute__((vector_size(sizeof(float) * lanes)));

int main(void) {
  volatile float opaque = 0.5F;
  const double start = omp_get_wtime();
#pragma omp parallel for schedule(dynamic)
  for (int task = 0; task < tasks; ++task) {
    const vector factor = opaque - (vector){0};
    vector sums[chains];
    for (int i = 0; i < chains; ++i) sums[i] = factor + (float)i;
    for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (int i = 0; i < chains; ++i) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < chains; ++i) {
      volatile vector kept = sums[i];
      (void)kept;
    }
  }
  printf("%f\n", 2e-9 * lanes * chains * steps * tasks / (omp_get_wtime() - start));
  return 0;
}
