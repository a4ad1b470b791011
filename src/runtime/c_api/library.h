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

#include "firesteel/c_types.h"

#ifdef __cplusplus
extern "C" {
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
/* The custom operators that the model calls, such as "mylib::scale". NULL past the count. */
size_t prefix_operator_count(void);
const char* prefix_operator_name(size_t position);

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

/* A run needs each custom operator that the model calls. Other names do no harm. */
firesteel_status prefix_context_define_operator(prefix_context* context, const char* name,
                                                firesteel_operator function, void* user_data);
/* Has the run that is under way return FIRESTEEL_INTERRUPTED, at its next round of a loop. Any
 * thread or a signal handler may call it. If there is no run, it does nothing. */
void prefix_context_interrupt(prefix_context* context);

/* Runs the model, and sets the dtype, rank and shape of each output.
 *
 * An output whose `data` is NULL gets memory of the context, and `data` and `bytes` are set; it may
 * be passed again as it is. Any other output is written to the caller's memory. What belongs to the
 * context, as every `shape` does, is valid until the next call of this function or of
 * prefix_measure: copy it before passing it as an input.
 *
 * A size such as "u0" depends on the data. Such an output is best left to the context. For memory
 * of the caller it is copied, and if that is too small the status is FIRESTEEL_OUTPUT_TOO_SMALL.
 * The model has then run, and the output is given as if `data` had been NULL. */
firesteel_status prefix_run(prefix_context* context, const firesteel_tensor* inputs,
                            size_t input_count, firesteel_tensor* outputs, size_t output_count);

/* Says what a run on inputs of these shapes needs, and runs nothing. Each output gets its dtype,
 * rank, shape and bytes, and NULL for `data`. The inputs need no data, but for an integer that is a
 * size. `workspace_bytes` may be NULL. A size that depends on the data is -1, and `bytes` is then
 * 0. */
firesteel_status prefix_measure(prefix_context* context, const firesteel_tensor* inputs,
                                size_t input_count, firesteel_tensor* outputs, size_t output_count,
                                size_t* workspace_bytes);

/* Later runs keep their intermediate values in this memory, which may have any alignment, and fail
 * if it is too small. With NULL the library allocates again. It always allocates the values whose
 * sizes depend on the data. */
void prefix_context_set_workspace(prefix_context* context, void* memory, size_t bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
