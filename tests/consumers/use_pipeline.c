/* Uses the library of the model in tests/python/deploy/test_every_interface.py, with operators.c, and a
 * second one of the same model whose name is "twin". It runs in their folder. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "pipeline.h"
#include "twin.h"

#define CHECK(condition)                                                                \
  if (!(condition)) {                                                                   \
    fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, pipeline_last_error()); \
    exit(1);                                                                            \
  }
#define SAYS(words) CHECK(strstr(pipeline_last_error(), words) != NULL)

enum { kScaled, kNegatives, kTotal, kRamp, kTurned, kOutputs };

const firesteel_definition* firesteel_operators(void);

static float x[] = {1, -2, 3, -4, 5}, step = 3, z[] = {1, 2, 3, 4};
static int64_t count = 3;
static const int64_t five[] = {5}, two[] = {2};
static const firesteel_tensor inputs[] = {{x, sizeof x, FIRESTEEL_FLOAT32, 1, five},
                                          {&step, sizeof step, FIRESTEEL_FLOAT32, 0, NULL},
                                          {&count, sizeof count, FIRESTEEL_INT64, 0, NULL},
                                          {z, sizeof z, FIRESTEEL_COMPLEX64, 1, two}};
static firesteel_tensor outputs[kOutputs];
static pipeline_context* context;

static firesteel_status run(void) { return pipeline_run(context, inputs, 4, outputs, kOutputs); }

static int holds(int output, size_t length, const float* values) {
  return memcmp(outputs[output].data, values, length * sizeof(float)) == 0;
}

static void check_outputs(void) {
  CHECK(outputs[kScaled].shape[0] == 3 && holds(kScaled, 3, (float[]){5.5f, 10.5f, 15.5f}));
  CHECK(outputs[kNegatives].shape[0] == 2 && holds(kNegatives, 2, (float[]){-2, -4}));
  CHECK(outputs[kTotal].rank == 0 && holds(kTotal, 1, (float[]){12}));
  CHECK(outputs[kRamp].shape[0] == 3 && holds(kRamp, 3, (float[]){0, 1, 2}));
  CHECK(outputs[kTurned].dtype == FIRESTEEL_COMPLEX64 && holds(kTurned, 4, (float[]){-2, 1, 6, 8}));
}

static void check_run(void) {
  CHECK(run() == FIRESTEEL_OK);
  check_outputs();
}

static void check_operators(void) {
  static int calls = 0;
  const firesteel_definition* own = firesteel_operators();
  CHECK(pipeline_operator_count() == 2 && pipeline_operator_name(2) == NULL);
  CHECK(strcmp(pipeline_operator_name(1), "pipeline::scale") == 0);
  CHECK(pipeline_context_define_operator(context, "a::b", NULL, NULL) == FIRESTEEL_INVALID_ARGUMENT);
  CHECK(pipeline_context_define_operator(context, own[0].name, own[0].function, &calls) == 0);
  CHECK(run() == FIRESTEEL_INVALID_ARGUMENT && calls == 0);
  SAYS("not defined: pipeline::negatives at ");
  CHECK(pipeline_context_define_operator(context, own[1].name, own[1].function, NULL) == 0);
  check_run();
  CHECK(calls == 1);

  x[0] = 2000;
  CHECK(run() == FIRESTEEL_RUN_FAULT);
  SAYS("failed on float32[3]: a value is above 1000");
  x[0] = -2000;
  CHECK(run() == FIRESTEEL_RUN_FAULT);
  SAYS("negative size");
  x[0] = 1;
}

static void check_sizes(void) {
  CHECK(pipeline_output(kRamp)->shape[0] == -1 && pipeline_output(kRamp)->formulas[0][0] == 'u');
  CHECK(pipeline_measure(context, inputs, 4, outputs, kOutputs, NULL) == FIRESTEEL_OK);
  CHECK(outputs[kRamp].shape[0] == -1 && outputs[kRamp].bytes == 0 && outputs[kTurned].bytes == 16);

  float own[4] = {9, 9, 9, 9};
  outputs[kRamp].data = own;
  outputs[kRamp].bytes = 3 * sizeof(float);
  check_run();
  CHECK(outputs[kRamp].data == own);
  count = 100000;
  CHECK(run() == FIRESTEEL_OUTPUT_TOO_SMALL && own[3] == 9);
  SAYS("needs 400000 bytes, but `bytes` was 12");
  CHECK(outputs[kRamp].shape[0] == count && ((float*)outputs[kRamp].data)[count - 1] == 99999);

  const void* const large = outputs[kRamp].data;
  count = 0;
  CHECK(run() == FIRESTEEL_OK && outputs[kRamp].bytes == 0 && outputs[kRamp].data == large);
  count = (int64_t)1 << 47;
  CHECK(run() == FIRESTEEL_OUT_OF_MEMORY);
  count = 3;
  check_run();
}

static void interrupt(int number) {
  (void)number;
  pipeline_context_interrupt(context);
}

static void check_interrupts(void) {
  const struct itimerval often = {{0, 5000}, {0, 5000}}, never = {{0, 0}, {0, 0}};
  struct sigaction action = {0};
  action.sa_handler = interrupt;
  sigaction(SIGALRM, &action, NULL);
  step = 0;
  setitimer(ITIMER_REAL, &often, NULL);
  CHECK(run() == FIRESTEEL_INTERRUPTED);
  setitimer(ITIMER_REAL, &never, NULL);
  step = 3;
  pipeline_context_interrupt(context);
  check_run();
}

static void check_twin(void) {
  twin_model* model;
  twin_context* second;
  CHECK(twin_load("twin.safetensors", &model) == 0 && twin_context_create(model, 1, &second) == 0);
  for (const firesteel_definition* own = firesteel_operators(); own->name != NULL; ++own) {
    CHECK(twin_context_define_operator(second, own->name, own->function, NULL) == FIRESTEEL_OK);
  }
  memset(outputs, 0, sizeof outputs);
  CHECK(twin_run(second, inputs, 4, outputs, kOutputs) == FIRESTEEL_OK);
  check_outputs();
  twin_context_free(second);
  twin_free(model);
}

int main(void) {
  pipeline_model* model;
  CHECK(pipeline_load("pipeline.safetensors", &model) == FIRESTEEL_OK);
  CHECK(pipeline_context_create(model, 2, &context) == FIRESTEEL_OK);
  check_operators();
  check_sizes();
  check_interrupts();
  check_twin();
  pipeline_context_free(context);
  pipeline_free(model);
  return 0;
}
