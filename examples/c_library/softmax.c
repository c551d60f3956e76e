/* A C library that records its kernel when the environment asks for it:
 *
 *   cmake -B build && cmake --build build
 *   optape run -- build/softmax */

#include <math.h>
#include <optape/optape.h>
#include <stdio.h>

static struct optape_recorder* recorder; /* NULL while nothing is recorded. */

static void softmax_kernel(const float* x, float* y, int width) {
  float largest = x[0];
  float sum = 0;
  for (int i = 1; i < width; ++i) largest = fmaxf(largest, x[i]);
  for (int i = 0; i < width; ++i) {
    y[i] = expf(x[i] - largest);
    sum += y[i];
  }
  for (int i = 0; i < width; ++i) y[i] /= sum;
}

static void softmax(const float* x, float* y, int width) {
  if (recorder == NULL) {
    softmax_kernel(x, y, width);
    return;
  }
  char tensor[96];
  char text[192];
  snprintf(tensor, sizeof tensor,
           "{\"tensor\": {\"dtype\": \"float32\", \"shape\": [%d]}}", width);
  /* The name of a core op makes it verifiable as it stands. */
  snprintf(text, sizeof text,
           "{\"op\": \"softmax\", \"arguments\": {\"x\": %s}}", tensor);
  const int64_t token =
      optape_begin_call(recorder, text, NULL, 0, (const void*[]){x});
  softmax_kernel(x, y, width);
  snprintf(text, sizeof text, "{\"results\": [%s]}", tensor);
  optape_end_call(recorder, token, text, (const void*[]){y}, 0);
}

int main(void) {
  if (optape_recorder_from_environment(&recorder) != OPTAPE_OK)
    fprintf(stderr, "not recording: %s\n", optape_last_error());
  const float x[] = {1.0F, -2.0F, 0.5F, 3.0F};
  float y[4];
  softmax(x, y, 4);
  optape_recorder_free(recorder);
  return 0;
}
