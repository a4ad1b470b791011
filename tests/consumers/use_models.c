/* Uses the libraries of vision.pt2 and text.pt2 together, or the first alone with ONLY_VISION.
 *
 *   use_models FOLDER
 *
 * The folder has their weights, and raw inputs and expected outputs as vision.in0, text.out1, ...
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vision.h"
#ifndef ONLY_VISION
#include "text.h"
#endif

#define CHECK(condition)                                                              \
  if (!(condition)) {                                                                 \
    fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, vision_last_error()); \
    exit(1);                                                                          \
  }

static firesteel_tensor read_tensor(const char* path, firesteel_dtype dtype, int32_t rank,
                                    const int64_t* shape) {
  enum { kRoom = 1 << 16 };
  firesteel_tensor tensor = {malloc(kRoom), 0, dtype, rank, shape};
  FILE* file = fopen(path, "rb");
  CHECK(file != NULL);
  tensor.bytes = fread(tensor.data, 1, kRoom, file);
  fclose(file);
  return tensor;
}

static int agrees(firesteel_tensor actual, const char* path, float factor) {
  const firesteel_tensor expected = read_tensor(path, FIRESTEEL_FLOAT32, 0, NULL);
  int same = actual.dtype == FIRESTEEL_FLOAT32 && actual.bytes == expected.bytes;
  for (size_t i = 0; same && i < expected.bytes / sizeof(float); ++i) {
    const float ours = ((float*)actual.data)[i], theirs = factor * ((float*)expected.data)[i];
    same = ours == theirs || fabsf(ours - theirs) < 1e-4f;
  }
  free(expected.data);
  return same;
}

static void check_description(void) {
  const firesteel_port* port = vision_input(0);
  CHECK(vision_interface_version() == FIRESTEEL_INTERFACE_VERSION);
  CHECK(vision_input_count() == 1 && vision_output_count() == 1 && vision_input(1) == NULL);
  CHECK(strcmp(port->name, "image") == 0 && port->dtype == FIRESTEEL_FLOAT32 && port->rank == 4);
  CHECK(port->shape[0] == -1 && port->maximum[0] == 8 && port->shape[1] == 2 && !port->is_written);
  CHECK(strcmp(vision_output(0)->formulas[0], "s0") == 0);
}

static void check_own_memory(vision_context* context, firesteel_tensor image) {
  firesteel_tensor output, shape_only = image;
  size_t needed = 0;
  shape_only.data = NULL;
  CHECK(vision_measure(context, &shape_only, 1, &output, 1, &needed) == FIRESTEEL_OK);
  CHECK(output.data == NULL && output.bytes == 24 && output.rank == 2 && output.shape[0] == 3);

  float values[6];
  char* workspace = malloc(needed + 2);
  memset(workspace, 'x', needed + 2);
  output.data = values;
  output.bytes = sizeof values - 1;
  CHECK(vision_run(context, &image, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
  output.bytes = sizeof values;
  vision_context_set_workspace(context, workspace + 1, 1);
  CHECK(vision_run(context, &image, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
  vision_context_set_workspace(context, workspace + 1, needed);
  CHECK(vision_run(context, &image, 1, &output, 1) == FIRESTEEL_OK);
  CHECK(output.data == values && agrees(output, "vision.out0", 1));
  CHECK(workspace[0] == 'x' && workspace[needed + 1] == 'x');
  size_t used = 0;
  for (size_t i = 0; i < needed; ++i) used += workspace[i] != 'x';
  CHECK(used > 0);
  vision_context_set_workspace(context, NULL, 0);
  free(workspace);
}

static void check_refusals(vision_context* context, firesteel_tensor image) {
  const int64_t too_many[] = {9, 2, 4, 4};
  firesteel_tensor output = {0}, bad = image;
  bad.shape = too_many;
  CHECK(vision_run(context, &bad, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
  CHECK(strstr(vision_last_error(), "`bytes`") != NULL);
  CHECK(vision_measure(context, &bad, 1, &output, 1, NULL) == FIRESTEEL_INVALID_ARGUMENT);
  CHECK(strstr(vision_last_error(), "outside its range") != NULL);
  bad = image;
  bad.dtype = 263;
  CHECK(vision_run(context, &bad, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
  CHECK(vision_run(context, NULL, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
  CHECK(vision_run(context, &image, 1, &output, 0) == FIRESTEEL_INVALID_ARGUMENT);
  CHECK(vision_run(NULL, &image, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
  output = image;
  CHECK(vision_run(context, &image, 1, &output, 1) == FIRESTEEL_INVALID_ARGUMENT);
}

static void use_vision(void) {
  vision_model* model;
  vision_context *first, *second;
  const firesteel_status status = vision_load("vision.safetensors", &model);
  if (status != FIRESTEEL_OK) {
    printf("status %d: %s\n", status, vision_last_error());
    CHECK(model == NULL);
    exit(3);
  }
  printf("%s\n", vision_cpu(model));
  CHECK(vision_context_create(model, -1, &first) == FIRESTEEL_INVALID_ARGUMENT && first == NULL);
  CHECK(vision_context_create(model, 2, &first) == FIRESTEEL_OK);
  CHECK(vision_context_create(model, 1, &second) == FIRESTEEL_OK);
  vision_free(model);

  /* The model multiplies its result by the number of calls so far. */
  const int64_t shape[] = {3, 2, 4, 4}, one[] = {1, 2, 4, 4};
  const firesteel_tensor image = read_tensor("vision.in0", FIRESTEEL_FLOAT32, 4, shape);
  firesteel_tensor output = {0}, smaller = image;
  smaller.shape = one;
  CHECK(vision_run(first, &smaller, 1, &output, 1) == FIRESTEEL_OK && output.shape[0] == 1);
  CHECK(vision_run(first, &image, 1, &output, 1) == FIRESTEEL_OK &&
        agrees(output, "vision.out0", 2));
  check_refusals(second, image);
  check_own_memory(second, image);
  vision_context_reset(first);
  CHECK(vision_run(first, &image, 1, &output, 1) == FIRESTEEL_OK &&
        agrees(output, "vision.out0", 1));
  vision_context_free(first);
  vision_context_free(second);
  free(image.data);
}

#ifndef ONLY_VISION
static void use_text(void) {
  text_model* model;
  text_context* context;
  const firesteel_tensor weights = read_tensor("text.safetensors", FIRESTEEL_UINT8, 0, NULL);
  CHECK(text_load_from_memory(weights.data, weights.bytes - 1, &model) == FIRESTEEL_BAD_WEIGHTS);
  CHECK(text_load_from_memory(weights.data, weights.bytes, &model) == FIRESTEEL_OK);
  memset(weights.data, 0, weights.bytes);
  CHECK(text_context_create(model, 0, &context) == FIRESTEEL_OK);

  const int64_t length[] = {6}, rows[] = {7, 4};
  const firesteel_tensor inputs[] = {read_tensor("text.in0", FIRESTEEL_INT64, 1, length),
                                     read_tensor("text.in1", FIRESTEEL_FLOAT32, 2, rows)};
  firesteel_tensor outputs[2] = {{0}, {0}};
  *(int64_t*)inputs[0].data += 100;
  CHECK(text_run(context, inputs, 2, outputs, 2) == FIRESTEEL_RUN_FAULT);
  CHECK(strstr(text_last_error(), "embedding") != NULL);
  *(int64_t*)inputs[0].data -= 100;
  CHECK(text_run(context, inputs, 2, outputs, 2) == FIRESTEEL_OK);
  CHECK(agrees(outputs[0], "text.out0", 1) && agrees(outputs[1], "text.out1", 1));
  text_context_free(context);
  text_free(model);
}
#endif

int main(int count, char** words) {
  CHECK(count == 2 && chdir(words[1]) == 0);
  check_description();
  use_vision();
#ifndef ONLY_VISION
  use_text();
#endif
  return 0;
}
