/* Continues a prompt of tokens greedily, and prints each new one with its log-probability.
 *
 *   generate FOLDER TOKEN... */
#include <firesteel/llm.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char** arguments) {
  if (count < 3) {
    fprintf(stderr, "usage: %s FOLDER TOKEN...\n", arguments[0]);
    return 2;
  }
  const size_t length = count - 2;
  int32_t* const prompt = malloc(length * sizeof *prompt);
  if (prompt == NULL) return 1;
  for (size_t i = 0; i < length; ++i) prompt[i] = atoi(arguments[i + 2]);

  firesteel_llm_settings settings = FIRESTEEL_LLM_SETTINGS;
  settings.max_new_tokens = 32;
  settings.temperature = 0;
  settings.logprobs = 0;

  firesteel_llm_engine* engine = NULL;
  firesteel_llm_request* request = NULL;
  firesteel_status status = firesteel_llm_open(arguments[1], NULL, &engine);
  if (status == FIRESTEEL_OK) {
    status = firesteel_llm_submit(engine, prompt, length, &settings, &request);
  }
  while (status == FIRESTEEL_OK) {
    const firesteel_llm_update* update = NULL;
    status = firesteel_llm_read(request, -1, &update);
    if (status != FIRESTEEL_OK) break;
    for (size_t i = 0; i < update->token_count; ++i) {
      printf("%d %.4f\n", update->tokens[i].id, update->tokens[i].logprob);
    }
    if (update->finish != FIRESTEEL_LLM_RUNNING) break;
  }
  if (status != FIRESTEEL_OK) fprintf(stderr, "%s\n", firesteel_llm_last_error());

  firesteel_llm_free(request);
  firesteel_llm_close(engine);
  free(prompt);
  return status != FIRESTEEL_OK;
}
