/* The C interface of the model "prefix", written by `firesteel build`.
 *
 *   prefix_model* model;
 *   prefix_context* context;
 *   prefix_load("prefix.safetensors", &model);
 *   prefix_context_create(model, 0, &context);
 *   prefix_run(context, inputs, input_count, outputs, output_count);
 *   prefix_context_free(context);
 *   prefix_free(model);
 *
 * Any number of threads may share a model. A context is for one thread at a time.
 *
 * PORTS
 */
/* NOLINTBEGIN: this is C. */
#ifndef FIRESTEEL_MODEL_prefix_H
#define FIRESTEEL_MODEL_prefix_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What follows is the same for every model, so several headers can be included together. */
#ifndef FIRESTEEL_INTERFACE_VERSION
/* Later versions only add to the interface. */
#define FIRESTEEL_INTERFACE_VERSION 1

typedef int32_t firesteel_status;
enum {
  FIRESTEEL_OK = 0,
  FIRESTEEL_INVALID_ARGUMENT = 1, /* Such as a wrong dtype, or a size outside its range. */
  FIRESTEEL_BAD_WEIGHTS = 2,      /* The file is missing, corrupt or another model's. */
  FIRESTEEL_UNSUPPORTED_CPU = 3,
  FIRESTEEL_OUT_OF_MEMORY = 4,
  FIRESTEEL_RUN_FAULT = 5, /* An index out of range, a failed assertion, a division by zero. */
  FIRESTEEL_INTERNAL_ERROR = 6
};

typedef int32_t firesteel_dtype;
enum {
  FIRESTEEL_BOOL = 0, /* One byte, 0 or 1. */
  FIRESTEEL_UINT8 = 1,
  FIRESTEEL_INT8 = 2,
  FIRESTEEL_INT16 = 3,
  FIRESTEEL_INT32 = 4,
  FIRESTEEL_INT64 = 5,
  FIRESTEEL_FLOAT16 = 6,
  FIRESTEEL_BFLOAT16 = 7,
  FIRESTEEL_FLOAT32 = 8,
  FIRESTEEL_FLOAT64 = 9
};

/* Contiguous elements in row-major order. */
typedef struct firesteel_tensor {
  void* data;   /* Aligned for the dtype. */
  size_t bytes; /* How many there are at `data`; more than the shape needs will do. */
  firesteel_dtype dtype;
  int32_t rank;
  const int64_t* shape;
} firesteel_tensor;

/* An input or an output. Each array has `rank` entries. Later versions may add members at the end,
 * so use only the pointers that the library gives. */
typedef struct firesteel_port {
  const char* name;
  firesteel_dtype dtype;
  int32_t rank;
  const int64_t* shape;   /* -1 for a size that is dynamic. */
  const int64_t* minimum; /* Inclusive bounds of each size. */
  const int64_t* maximum;
  const char* const* formulas; /* Such as "224" or "2*s0 + 1". */
  int32_t is_written;          /* Not 0 for an input that the model changes in place. */
} firesteel_port;
#endif

typedef struct prefix_model prefix_model;
typedef struct prefix_context prefix_context;

/* The FIRESTEEL_INTERFACE_VERSION that the library was built with. */
int32_t prefix_interface_version(void);

/* The cause of this thread's last failure. It is valid until the next one. */
const char* prefix_last_error(void);

/* These need no model. A port lasts as long as the library, and is NULL past the count. */
size_t prefix_input_count(void);
size_t prefix_output_count(void);
const firesteel_port* prefix_input(size_t position);
const firesteel_port* prefix_output(size_t position);

/* Chooses the code for this CPU and packs the weights, on the calling thread. The file or the
 * bytes are not needed afterwards. On failure *model is NULL. */
firesteel_status prefix_load(const char* weights_path, prefix_model** model);
firesteel_status prefix_load_from_memory(const void* weights, size_t bytes, prefix_model** model);
/* The code that was chosen: a name that `--cpu` takes, such as "avx2". */
const char* prefix_cpu(const prefix_model* model);
/* The weights go once the model's contexts have gone too. NULL is ignored. */
void prefix_free(prefix_model* model);

/* A context has its own copy of the buffers that the model changes. 0 threads stand for
 * OMP_NUM_THREADS if that is set, and else for one on each core. On failure *context is NULL. */
firesteel_status prefix_context_create(const prefix_model* model, int32_t threads,
                                       prefix_context** context);
/* Sets those buffers back to what the weights have. */
void prefix_context_reset(prefix_context* context);
void prefix_context_free(prefix_context* context);

/* Runs the model, and sets the dtype, rank and shape of each output.
 *
 * An output whose `data` is NULL gets memory of the context, and `data` and `bytes` are set; it may
 * be passed again as it is. Any other output is written to the caller's memory. What belongs to the
 * context, as every `shape` does, is valid until the next call of this function or of
 * prefix_measure: copy it before passing it as an input. */
firesteel_status prefix_run(prefix_context* context, const firesteel_tensor* inputs,
                            size_t input_count, firesteel_tensor* outputs, size_t output_count);

/* Says what a run on inputs of these shapes needs, and runs nothing. Each output gets its dtype,
 * rank, shape and bytes, and NULL for `data`. The inputs need no data, but for an integer that is a
 * size. `workspace_bytes` may be NULL. */
firesteel_status prefix_measure(prefix_context* context, const firesteel_tensor* inputs,
                                size_t input_count, firesteel_tensor* outputs, size_t output_count,
                                size_t* workspace_bytes);

/* Later runs keep their intermediate values in this memory, which may have any alignment, and fail
 * if it is too small. With NULL the library allocates again. */
void prefix_context_set_workspace(prefix_context* context, void* memory, size_t bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
