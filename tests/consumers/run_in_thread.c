/* Usage: run_in_thread STACK_KIB [fork]. Runs model.h's model on ones in a thread with that much
 * stack, perhaps in a child. Prints the first result, and how many threads the run added. */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

static int count_threads(void) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  while (readdir(tasks) != NULL) ++count;
  closedir(tasks);
  return count;
}

static void* run(void* unused) {
  const firesteel_port* port = model_input(0);
  size_t count = 1;
  for (int axis = 0; axis < port->rank; ++axis) count *= port->shape[axis];
  float* ones = malloc(count * sizeof *ones);
  for (size_t i = 0; i < count; ++i) ones[i] = 1;
  const firesteel_tensor input = {ones, count * sizeof *ones, port->dtype, port->rank, port->shape};
  firesteel_tensor output = {0};

  const int before = count_threads();
  model_model* model = NULL;
  model_context* context = NULL;
  if (model_load("/dev/null", &model) != FIRESTEEL_BAD_WEIGHTS ||
      model_load("model.safetensors", &model) || model_context_create(model, 3, &context) ||
      model_run(context, &input, 1, &output, 1)) {
    fprintf(stderr, "%s\n", model_last_error());
    exit(1);
  }
  printf("%.9g %d\n", *(float*)output.data, count_threads() - before);
  model_context_free(context);
  model_free(model);
  free(ones);
  return unused;
}

int main(int count, char** words) {
  int status = 0;
  if (count > 2 && fork() != 0) return wait(&status) < 0 || status != 0;
  pthread_attr_t attributes;
  pthread_t thread;
  return pthread_attr_init(&attributes) ||
         pthread_attr_setstacksize(&attributes, (size_t)atoi(words[1]) << 10) ||
         pthread_create(&thread, &attributes, run, NULL) || pthread_join(thread, NULL);
}
