/* The attention of the H3 video model, and a check of the latents that it gives.
 *
 *   cc examples/attention.c $(pkg-config --cflags --libs truespan) -o attention
 *   ./attention [DEVICE [TOKENS [HEADS]]]
 *
 * At the default 9122 tokens there are just over 2^32 scores. None of them is stored. */

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <truespan.h>

enum { HEAD_DIM = 128, BF16_NAN = 0x7fc0 };

static void require(TruespanStatus status) {
  if (status != TRUESPAN_STATUS_OK) {
    fprintf(stderr, "%s\n", truespan_message());
    exit(1);
  }
}

static DLTensor new_bf16(int64_t shape[4]) {
  DLTensor tensor = {.device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLBfloat, 16, 1}, .shape = shape};
  tensor.data = calloc((size_t)shape[1] * (size_t)shape[2], HEAD_DIM * sizeof(uint16_t));
  if (!tensor.data) {
    fprintf(stderr, "There is too little memory.\n");
    exit(1);
  }
  return tensor;
}

int main(int count, char **words) {
  int64_t tokens = count > 2 ? atoi(words[2]) : 9122, heads = count > 3 ? atoi(words[3]) : 56;
  if (tokens < 1 || heads < 1) {
    fprintf(stderr, "Usage: %s [DEVICE [TOKENS [HEADS]]]\n", words[0]);
    return 2;
  }
  int64_t shape[] = {1, tokens, heads, HEAD_DIM};
  DLTensor q = new_bf16(shape), k = new_bf16(shape), v = new_bf16(shape), latents = new_bf16(shape);
  require(truespan_random_normal(1, 0, &q, NULL));
  require(truespan_random_normal(2, 0, &k, NULL));
  require(truespan_random_normal(3, 0, &v, NULL));

  /* The tensors lie on the host. They travel to the device, in pieces if it is small. */
  TruespanCall call = {.size = sizeof call, .device = count > 1 ? words[1] : "best"};
  TruespanAttention options = {.size = sizeof options, .layout = "bshd"};

  TruespanPlan plan = {.size = sizeof plan};
  TruespanCall explaining = call;
  explaining.explain = &plan;
  require(truespan_attention(&q, &k, &v, &options, &latents, &explaining));
  puts(plan.text);

  require(truespan_attention(&q, &k, &v, &options, &latents, &call));

  /* This would judge any other kernel's result just as well. */
  TruespanVerdict verdict = {.size = sizeof verdict};
  TruespanCall verifying = {.size = sizeof verifying, .verify = &verdict};
  require(truespan_attention(&q, &k, &v, &options, &latents, &verifying));
  printf("%" PRIu64 " elements were recomputed in f64, and are right.\n", verdict.recomputed);

  require(truespan_check(&latents, -10, 10, "latents", NULL, &call));
  puts("The latents are finite and in range.");

  ((uint16_t *)latents.data)[tokens * heads * HEAD_DIM - 1] = BF16_NAN;
  TruespanFindings found = {.size = sizeof found};
  TruespanStatus status = truespan_check(&latents, -INFINITY, INFINITY, "latents", &found, &call);
  printf("With a NaN planted in token %" PRId64 ": %s\n", found.index[1], truespan_message());

  free(q.data);
  free(k.data);
  free(v.data);
  free(latents.data);
  return status == TRUESPAN_STATUS_BAD_TENSOR ? 0 : 1;
}
