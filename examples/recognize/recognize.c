/* Prints what is said in a WAV file. docs/deploying.md says how to build it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "recognizer.h"

static void check(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "recognize: %s\n", message);
  exit(1);
}

static size_t little_endian(const unsigned char* bytes, int count) {
  size_t number = 0;
  while (count-- > 0) number = number << 8 | bytes[count];
  return number;
}

/* A WAV file is a row of chunks, each with a name and a length. Gives [frames, channels]. */
static firesteel_tensor read_sound(const char* path, int64_t shape[2]) {
  FILE* file = fopen(path, "rb");
  unsigned char head[16];
  size_t bytes = 0, channels = 0;
  check(file != NULL, "cannot open the sound");
  check(fread(head, 1, 12, file) == 12 && !memcmp(head, "RIFF", 4) && !memcmp(head + 8, "WAVE", 4),
        "the sound is not a WAV file");
  for (;;) {
    check(fread(head, 1, 8, file) == 8, "the sound has no samples");
    bytes = little_endian(head + 4, 4);
    if (!memcmp(head, "data", 4)) break;
    const long next = ftell(file) + (long)(bytes + bytes % 2);
    if (!memcmp(head, "fmt ", 4)) {
      check(bytes >= 16 && fread(head, 1, 16, file) == 16 && little_endian(head + 4, 4) == 16000 &&
                little_endian(head + 14, 2) == 16,
            "the sound needs 16 bits at 16 kHz: sox old.wav -r 16000 -b 16 new.wav");
      channels = little_endian(head + 2, 2);
    }
    check(fseek(file, next, SEEK_SET) == 0, "cannot seek in the sound");
  }
  check(channels > 0, "the sound has no channels");
  void* samples = malloc(bytes + 1);
  check(samples != NULL, "the sound is too long");
  /* A file that was written to a pipe claims more than it has. */
  const size_t frames = fread(samples, 2 * channels, bytes / (2 * channels), file);
  fclose(file);
  shape[0] = (int64_t)frames;
  shape[1] = (int64_t)channels;
  const firesteel_tensor sound = {samples, frames * channels * 2, FIRESTEEL_INT16, 2, shape};
  return sound;
}

int main(int count, char** words) {
  check(count == 3, "usage: recognize recognizer.safetensors speech.wav");
  int64_t shape[2];
  const firesteel_tensor sound = read_sound(words[2], shape);

  recognizer_model* model = NULL;
  recognizer_context* context = NULL;
  firesteel_tensor text = {0}; /* Only the run finds its length, so the context gives the memory. */
  firesteel_status status = recognizer_load(words[1], &model);
  if (status == FIRESTEEL_OK) status = recognizer_context_create(model, 0, &context);
  if (status == FIRESTEEL_OK) status = recognizer_run(context, &sound, 1, &text, 1);
  check(status == FIRESTEEL_OK, recognizer_last_error());
  if (text.shape[0] > 0) fwrite(text.data, 1, (size_t)text.shape[0], stdout);
  putchar('\n');

  recognizer_context_free(context);
  recognizer_free(model);
  free(sound.data);
  return 0;
}
