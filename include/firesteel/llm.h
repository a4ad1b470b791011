/* The language-model engine of libfiresteel. It runs a folder that `firesteel-llm export` has
 * written, and takes and gives tokens. docs/llm.md says what the options mean.
 *
 * Any number of threads may use an engine at once. A request is read by one thread at a time. */
/* NOLINTBEGIN: this is C. */
#ifndef FIRESTEEL_LLM_H
#define FIRESTEEL_LLM_H

#include "firesteel/c_types.h"
#include "firesteel/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A further value of firesteel_status. */
enum { FIRESTEEL_QUEUE_FULL = 9 };

typedef struct firesteel_llm_engine firesteel_llm_engine;
typedef struct firesteel_llm_request firesteel_llm_request;

/* Start from FIRESTEEL_LLM_OPTIONS. Later versions may add members at the end, and tell by `size`
 * which ones a caller knows. */
typedef struct firesteel_llm_options {
  size_t size;
  int32_t threads; /* 0 for the default, as for the next two. */
  int32_t context_length;
  int32_t cache_tokens;
  int32_t max_sequences;
  int32_t max_waiting;
  int32_t step_tokens;
  int32_t prefix_cache;
  int32_t speculate;
  const char* draft; /* A folder, or NULL. */
} firesteel_llm_options;
#define FIRESTEEL_LLM_OPTIONS {sizeof(firesteel_llm_options), 0, 0, 0, 16, 256, 256, 1, 0, NULL}

/* A token with a number: a bias, or a log-probability. */
typedef struct firesteel_llm_value {
  int32_t token;
  float value;
} firesteel_llm_value;

/* Start from FIRESTEEL_LLM_SETTINGS, which samples from the model's own distribution. */
typedef struct firesteel_llm_settings {
  size_t size;
  int32_t max_new_tokens; /* -1 for as many as the context holds. */
  float temperature;      /* 0 takes the likeliest token. */
  int32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  int32_t has_seed;
  uint64_t seed;
  int32_t ignore_eos;
  int32_t logprobs; /* How many alternatives each token comes with, or -1 for no logprobs. */
  int32_t prompt_logprobs;
  const int32_t* stop_tokens;
  size_t stop_token_count;
  const firesteel_llm_value* logit_bias;
  size_t logit_bias_count;
} firesteel_llm_settings;
#define FIRESTEEL_LLM_SETTINGS \
  {sizeof(firesteel_llm_settings), -1, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, -1, 0, NULL, 0, NULL, 0}

typedef struct firesteel_llm_token {
  int32_t id;
  float logprob; /* NaN unless it was asked for. */
  const firesteel_llm_value* top_logprobs;
  size_t top_logprob_count;
} firesteel_llm_token;

typedef int32_t firesteel_llm_finish;
enum {
  FIRESTEEL_LLM_RUNNING = 0,
  FIRESTEEL_LLM_STOP = 1, /* The stop token is the last one. */
  FIRESTEEL_LLM_LENGTH = 2,
  FIRESTEEL_LLM_CANCELLED = 3,
  FIRESTEEL_LLM_FAILED = 4
};

/* What has happened since a request was last read. It lasts until the request is read again or
 * freed. Later versions may add members at the end. */
typedef struct firesteel_llm_update {
  const firesteel_llm_token* tokens;
  size_t token_count;
  const firesteel_llm_token* prompt; /* With prompt_logprobs, all but its first token, once. */
  size_t prompt_count;
  firesteel_llm_finish finish;
  int32_t cached_tokens; /* How much of the prompt was found in the cache. */
  const char* error;     /* Empty unless it has failed. */
} firesteel_llm_update;

/* The message for this thread's last status other than FIRESTEEL_OK. */
FIRESTEEL_EXPORT const char* firesteel_llm_last_error(void);

/* `options` may be NULL. */
FIRESTEEL_EXPORT firesteel_status firesteel_llm_open(const char* folder,
                                                     const firesteel_llm_options* options,
                                                     firesteel_llm_engine** engine);
/* Cancels its requests, which can still be read and must still be freed. */
FIRESTEEL_EXPORT void firesteel_llm_close(firesteel_llm_engine* engine);

/* "context_length", "vocabulary_size", "embedding_size", "threads", or one of the statistics. */
FIRESTEEL_EXPORT firesteel_status firesteel_llm_number(const firesteel_llm_engine* engine,
                                                       const char* name, int64_t* number);

/* Returns at once, and keeps no pointer that it was given. `settings` may be NULL. */
FIRESTEEL_EXPORT firesteel_status firesteel_llm_submit(firesteel_llm_engine* engine,
                                                       const int32_t* prompt, size_t length,
                                                       const firesteel_llm_settings* settings,
                                                       firesteel_llm_request** request);
/* Waits for a token or the end, for so many seconds at most. A negative number sets no limit. If
 * the request has failed, the status is FIRESTEEL_RUN_FAULT, and the update is set all the same. */
FIRESTEEL_EXPORT firesteel_status firesteel_llm_read(firesteel_llm_request* request, double seconds,
                                                     const firesteel_llm_update** update);
/* Any thread may call it, also while another reads. */
FIRESTEEL_EXPORT void firesteel_llm_cancel(firesteel_llm_request* request);
/* Cancels it if it has not ended. */
FIRESTEEL_EXPORT void firesteel_llm_free(firesteel_llm_request* request);

/* `embedding` has room for `size` floats, which is at least the model's "embedding_size". */
FIRESTEEL_EXPORT firesteel_status firesteel_llm_embed(firesteel_llm_engine* engine,
                                                      const int32_t* tokens, size_t length,
                                                      float* embedding, size_t size);

#ifdef __cplusplus
}
#endif
#endif
/* NOLINTEND */
