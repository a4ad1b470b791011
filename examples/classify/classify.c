/* Prints the five likeliest classes of an image. docs/deploying.md says how to build it. */
#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"

static void check(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "classify: %s\n", message);
  exit(1);
}

/* A binary PPM file is a short header and then the pixels, as [height, width, 3] bytes. */
static firesteel_tensor read_image(const char* path, int64_t shape[3]) {
  FILE* file = fopen(path, "rb");
  int width = 0, height = 0, brightest = 0;
  check(file != NULL, "cannot open the image");
  check(fscanf(file, "P6 %5d %5d %3d", &width, &height, &brightest) == 3 && fgetc(file) != EOF &&
            width > 0 && height > 0 && brightest == 255,
        "the image is not a binary PPM file with 8 bits a colour and no comments");
  shape[0] = height;
  shape[1] = width;
  shape[2] = 3;
  const size_t bytes = (size_t)height * (size_t)width * 3;
  const firesteel_tensor image = {malloc(bytes), bytes, FIRESTEEL_UINT8, 3, shape};
  check(image.data != NULL && fread(image.data, 1, bytes, file) == bytes, "the image is cut short");
  fclose(file);
  return image;
}

static void print_line_of(const char* path, int64_t number) {
  FILE* file = fopen(path, "r");
  char line[256];
  check(file != NULL, "cannot open the labels");
  while (number-- >= 0) check(fgets(line, sizeof line, file) != NULL, "there are too few labels");
  fputs(line, stdout);
  fclose(file);
}

int main(int count, char** words) {
  check(count == 4, "usage: classify classifier.safetensors labels.txt image.ppm");
  int64_t shape[3];
  const firesteel_tensor image = read_image(words[3], shape);

  classifier_model* model = NULL;
  classifier_context* context = NULL;
  firesteel_tensor output = {0}; /* Without memory of ours, the context gives some. */
  firesteel_status status = classifier_load(words[1], &model);
  if (status == FIRESTEEL_OK) status = classifier_context_create(model, 0, &context);
  if (status == FIRESTEEL_OK) status = classifier_run(context, &image, 1, &output, 1);
  check(status == FIRESTEEL_OK, classifier_last_error());

  float* probabilities = output.data;
  for (int place = 0; place < 5; ++place) {
    int64_t best = 0;
    for (int64_t i = 1; i < output.shape[0]; ++i) {
      if (probabilities[i] > probabilities[best]) best = i;
    }
    printf("%8.4f%%  ", 100 * probabilities[best]);
    print_line_of(words[2], best);
    probabilities[best] = -1;
  }

  classifier_context_free(context);
  classifier_free(model);
  free(image.data);
  return 0;
}
