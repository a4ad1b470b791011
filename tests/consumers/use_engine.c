/* Uses all of firesteel/llm.h on a causal model. It ends with the line of the first check to fail.
 */
#include <firesteel/llm.h>
#include <stdio.h>
#include <string.h>

#define CHECK(holds)                                                        \
  if (!(holds)) {                                                           \
    fprintf(stderr, "line %d: %s\n", __LINE__, firesteel_llm_last_error()); \
    return 1;                                                               \
  }
#define REFUSES(call, words) \
  CHECK((call) == FIRESTEEL_INVALID_ARGUMENT && strstr(firesteel_llm_last_error(), words) != NULL)

int main(int count, char** arguments) {
  firesteel_llm_options options = FIRESTEEL_LLM_OPTIONS;
  options.context_length = 700;
  options.max_sequences = 1;
  options.max_waiting = 1;
  firesteel_llm_engine* engine = NULL;
  REFUSES(firesteel_llm_open(NULL, &options, &engine), "folder is NULL");
  CHECK(count == 2 && firesteel_llm_open(arguments[1], &options, &engine) == FIRESTEEL_OK);
  int64_t number = 0;
  CHECK(firesteel_llm_number(engine, "context_length", &number) == FIRESTEEL_OK && number == 700);
  REFUSES(firesteel_llm_number(engine, "colour", &number), "colour");

  int32_t prompt[600];
  for (int i = 0; i < 600; ++i) prompt[i] = 3 + (i * i % 97);
  float embedding[4];
  REFUSES(firesteel_llm_embed(engine, prompt, 3, embedding, 4), "no embeddings");
  firesteel_llm_request* request = NULL;
  firesteel_llm_settings settings = {0};
  REFUSES(firesteel_llm_submit(engine, prompt, 3, &settings, &request), "FIRESTEEL_LLM_SETTINGS");

  const int32_t stop = 9;
  const firesteel_llm_value bias = {stop, 100};
  settings = (firesteel_llm_settings)FIRESTEEL_LLM_SETTINGS;
  settings.logprobs = 2;
  settings.prompt_logprobs = 1;
  settings.stop_tokens = &stop;
  settings.logit_bias = &bias;
  settings.stop_token_count = settings.logit_bias_count = 1;
  const firesteel_llm_update* update = NULL;
  CHECK(firesteel_llm_submit(engine, prompt, 577, &settings, &request) == FIRESTEEL_OK);
  CHECK(firesteel_llm_read(request, -1, &update) == FIRESTEEL_OK);
  CHECK(update->finish == FIRESTEEL_LLM_STOP && update->token_count == 1);
  CHECK(update->tokens[0].id == stop && update->prompt_count == 576);
  for (size_t i = 0; i < update->prompt_count; ++i) {
    const firesteel_llm_token* token = &update->prompt[i];
    CHECK(token->id == prompt[i + 1] && token->top_logprob_count == 2);
    CHECK(token->top_logprobs[0].value >= token->top_logprobs[1].value);
    CHECK(token->top_logprobs[0].value >= token->logprob);
  }
  firesteel_llm_free(request);

  enum { kMost = 100 };
  firesteel_llm_request* requests[kMost];
  settings = (firesteel_llm_settings)FIRESTEEL_LLM_SETTINGS;
  settings.ignore_eos = 1;
  int taken = 0;
  firesteel_status status = FIRESTEEL_OK;
  while (status == FIRESTEEL_OK && taken < kMost) {
    status = firesteel_llm_submit(engine, prompt, 1, &settings, &requests[taken]);
    taken += status == FIRESTEEL_OK;
  }
  CHECK(status == FIRESTEEL_QUEUE_FULL && requests[taken] == NULL);
  firesteel_llm_cancel(requests[0]);
  firesteel_llm_close(engine);
  for (int i = 0; i < taken; ++i) {
    CHECK(firesteel_llm_read(requests[i], 0, &update) == FIRESTEEL_OK);
    CHECK(update->finish == FIRESTEEL_LLM_CANCELLED || update->token_count == 699);
    firesteel_llm_free(requests[i]);
  }
  return 0;
}
