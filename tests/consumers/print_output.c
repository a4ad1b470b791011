/* Prints the float32 output of the library "net" for a matrix of 4 by 4 from standard input. It
 * runs in the library's folder. */
#include <stdio.h>

#include "net.h"

int main(void) {
  float values[16];
  const int64_t shape[] = {4, 4};
  const firesteel_tensor input = {values, sizeof values, FIRESTEEL_FLOAT32, 2, shape};
  firesteel_tensor output = {0};
  net_model* model;
  net_context* context;
  for (int i = 0; i < 16; ++i) {
    if (scanf("%f", &values[i]) != 1) return 2;
  }
  if (net_load("net.safetensors", &model) || net_context_create(model, 1, &context) ||
      net_run(context, &input, 1, &output, 1)) {
    fprintf(stderr, "%s\n", net_last_error());
    return 1;
  }
  for (size_t i = 0; i < output.bytes / sizeof(float); ++i) printf("%g\n", ((float*)output.data)[i]);
  return 0;
}
