/* Bad arguments, structs of other releases, and each thread's own message. */

#include <pthread.h>

#include "testing.h"

#define PAIR F32(SHAPE(2), 1, 2)
#define FLOATS(...) (&(DLTensor){.data = LIST(float, 0, 0), ON_HOST(kDLFloat, float), __VA_ARGS__})

static void bad_tensors(DLTensor *out) {
  FAILS(SHAPE, "b is null", truespan_add(PAIR, NULL, out, NULL));
  FAILS(SHAPE, "out is null", truespan_add(PAIR, PAIR, NULL, NULL));
  FAILS(SHAPE, "out is null", truespan_full(1, NULL, NULL));
  FAILS(SHAPE, "data is null", truespan_copy(&(DLTensor){ON_HOST(kDLFloat, float), SHAPE(2)}, out, NULL));
  FAILS(SHAPE, "shape is null", truespan_copy(FLOATS(.ndim = 1), out, NULL));
  FAILS(SHAPE, "ndim is -1", truespan_copy(FLOATS(.ndim = -1), out, NULL));
  FAILS(SHAPE, "ndim is 65", truespan_copy(FLOATS(.ndim = 65), out, NULL));
  FAILS(SHAPE, "negative", truespan_copy(FLOATS(SHAPE(-2)), out, NULL));
  FAILS(SHAPE, "x: ", truespan_copy(FLOATS(SHAPE(INT64_MAX, INT64_MAX)), out, NULL));
  FAILS(SHAPE, "x: ", truespan_copy(FLOATS(SHAPE(2), .strides = LIST(int64_t, INT64_MAX)), out, NULL));
  FAILS(SHAPE, "x: ", truespan_copy(FLOATS(SHAPE(2), .strides = LIST(int64_t, INT64_MIN)), out, NULL));
  FAILS(SHAPE, "byte_offset", truespan_copy(FLOATS(SHAPE(2), .byte_offset = UINT64_MAX), out, NULL));

  DLTensor odd = *PAIR;
  odd.dtype.bits = 4;
  FAILS(DTYPE, "4 bits", truespan_copy(&odd, out, NULL));
  odd = *PAIR;
  odd.device.device_type = (DLDeviceType)8;
  FAILS(DEVICE, "Metal", truespan_copy(&odd, out, NULL));
}

static void bad_calls(DLTensor *out) {
  FAILS(SHAPE, "add(", truespan_add(PAIR, F32(SHAPE(3), 1, 2, 3), out, NULL));
  FAILS(SHAPE, "out", truespan_copy(F32(SHAPE(3), 1, 2, 3), out, NULL));
  FAILS(SHAPE, "overlap", truespan_softmax(out, 0, out, NULL));
  FAILS(DTYPE, "i64", truespan_add(PAIR, I64(SHAPE(2), 1, 2), out, NULL));
  FAILS(DTYPE, "i64", truespan_max(PAIR, NULL, 0, false, I64(SCALAR, 0), NULL));
  FAILS(DTYPE, "double", truespan_full(0x1p53, I64(SCALAR, 0), NULL));
  FAILS(SHAPE, "first 1 entries",
        truespan_max_pool(FLOATS(SHAPE(1, 1, 2)), LIST(uint64_t, 1), OPTIONS(TruespanSliding, .padding[2] = {1, 1}), out, NULL));
  FAILS(BAD_INDEX, "7", truespan_take(PAIR, I64(SHAPE(2), 0, 7), 0, out, NULL));
  FAILS(SHAPE, "widths is null", truespan_pad(PAIR, NULL, NULL, 0, out, NULL));
  FAILS(SHAPE, "pad", truespan_pad(PAIR, LIST(uint64_t, UINT64_MAX, 1), NULL, 0, out, NULL));
  FAILS(SHAPE, "mirror", truespan_pad(PAIR, LIST(uint64_t, 0, 0), "mirror", 0, out, NULL));
  FAILS(SHAPE, "UTF-8", truespan_pad(PAIR, LIST(uint64_t, 0, 0), "\xff", 0, out, NULL));
  FAILS(SHAPE, "tensors is null", truespan_concat(NULL, 2, 0, out, NULL));
  FAILS(SHAPE, "tensors is no list", truespan_concat(PAIR, SIZE_MAX, 0, out, NULL));
  FAILS(SHAPE, "axes is null", truespan_sum(PAIR, NULL, 1, false, out, NULL));
  FAILS(SHAPE, "axes of space", truespan_conv(PAIR, PAIR, NULL, NULL, out, NULL));
  FAILS(SHAPE, "a part's shape", truespan_split(PAIR, NULL, 0, &(DLTensor){0}, 1));
  FAILS(DEVICE, "tpu", truespan_copy(PAIR, out, OPTIONS(TruespanCall, .device = "tpu")));
  FAILS(SHAPE, "name is null", truespan_device(NULL, NULL));
  FAILS(LIMITS, "window", truespan_copy(PAIR, out, OPTIONS(TruespanCall, .window_limit = 1)));
}

static void other_releases(DLTensor *out) {
  FAILS(SHAPE, "call.size is 0", truespan_copy(PAIR, out, &(TruespanCall){0}));

  FAILS(SHAPE, "call.size is 8", truespan_copy(PAIR, out, &(TruespanCall){.size = sizeof(TruespanCall *)}));

  struct {
    TruespanCall known;
    uint64_t added;
  } newer = {{.size = sizeof newer}, 0};
  OK(truespan_copy(PAIR, out, &newer.known));
  newer.added = 1;
  FAILS(SHAPE, "later release", truespan_copy(PAIR, out, &newer.known));

  struct {
    TruespanPlan known;
    uint64_t added;
  } plan = {{.size = sizeof plan}, 77};
  OK(truespan_copy(PAIR, out, OPTIONS(TruespanCall, .explain = &plan.known)));
  HOLDS(plan.known.launches == 1 && plan.added == 77);
}

static void *fail_elsewhere(void *out) {
  HOLDS(strcmp(truespan_message(), "") == 0);
  FAILS(SHAPE, "x is null", truespan_exp(NULL, out, NULL));
  return NULL;
}

int main(void) {
  DLTensor *out = F32(SHAPE(2), 8, 9);
  bad_tensors(out);
  bad_calls(out);
  HOLDS(agree(out, F32(SHAPE(2), 8, 9)));
  other_releases(out);

  pthread_t thread;
  HOLDS(pthread_create(&thread, NULL, fail_elsewhere, out) == 0 && pthread_join(thread, NULL) == 0);
  HOLDS(strstr(truespan_message(), "later release"));
  return failures > 0;
}
