/* Usage: run_perceptron WEIGHTS INPUT OUTPUT. The last two are raw floats. Prints the code's name. */
#include <stdio.h>

#include "perceptron.h"

int main(int count, char** words) {
  static float x[5 * 96];
  const int64_t shape[2] = {5, 96};
  const firesteel_tensor input = {x, sizeof x, FIRESTEEL_FLOAT32, 2, shape};
  firesteel_tensor output = {0};
  perceptron_model* model = NULL;
  perceptron_context* context = NULL;
  FILE* file = count == 4 ? fopen(words[2], "rb") : NULL;
  if (file == NULL || fread(x, sizeof x, 1, file) != 1 || fclose(file) != 0 ||
      perceptron_load(words[1], &model) != FIRESTEEL_OK ||
      perceptron_context_create(model, 1, &context) != FIRESTEEL_OK ||
      perceptron_run(context, &input, 1, &output, 1) != FIRESTEEL_OK) {
    fprintf(stderr, "failed: %s\n", perceptron_last_error());
    return 1;
  }
  file = fopen(words[3], "wb");
  if (file == NULL || fwrite(output.data, sizeof(float), 5 * 24, file) != 5 * 24) return 1;
  puts(perceptron_cpu(model));
  return fclose(file) != 0;
}
