/* The custom operators of tests/python/deploy/test_every_interface.py. */
#include <firesteel/c_types.h>
#include <string.h>

/* scale(Tensor x, float factor, int[] offsets, *, str mode="") -> Tensor */
static const char* scale(const firesteel_call* call, void* calls) {
  const firesteel_tensor x = call->arguments[0].tensor;
  const firesteel_argument* offsets = call->find(call, "offsets");
  if (strcmp(call->find(call, "mode")->string, "plain") != 0 || call->find(call, "absent") != NULL) {
    return "it has other arguments";
  }
  float offset = 0;
  for (size_t i = 0; i < offsets->item_count; ++i) offset += (float)offsets->items[i].integer;
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    const float value = ((const float*)x.data)[i];
    if (value > 1000) return "a value is above 1000";
    ((float*)call->outputs[0].data)[i] = value * (float)call->find(call, "factor")->real + offset;
  }
  if (calls != NULL) ++*(int*)calls;
  return NULL;
}

/* negatives(Tensor x) -> Tensor */
static const char* negatives(const firesteel_call* call, void* unused) {
  const firesteel_tensor x = call->arguments[0].tensor;
  const float* values = x.data;
  int64_t count = 0;
  (void)unused;
  if (call->outputs[0].shape[0] != -1 || call->outputs[0].data != NULL) return "its size is fixed";
  for (int64_t i = 0; i < x.shape[0]; ++i) count += values[i] < 0;
  if (values[0] < -1000) count = -5;
  float* next = call->allocate(call, 0, &count);
  for (int64_t i = 0; next != NULL && i < x.shape[0]; ++i) {
    if (values[i] < 0) *next++ = values[i];
  }
  return NULL;
}

const firesteel_definition* firesteel_operators(void) {
  static const firesteel_definition definitions[] = {
      {"pipeline::scale", scale, NULL}, {"pipeline.negatives.default", negatives, NULL}, {0}};
  return definitions;
}
