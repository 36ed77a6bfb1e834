/* Tensors as literals, and checks that name their line. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <truespan.h>

#define LIST(type, ...) ((type[]){__VA_ARGS__})
#define SHAPE(...) .ndim = sizeof LIST(int64_t, __VA_ARGS__) / sizeof(int64_t), .shape = LIST(int64_t, __VA_ARGS__)
#define SCALAR .ndim = 0
#define ON_HOST(code, type) .device = {kDLCPU, 0}, .dtype = {code, 8 * sizeof(type), 1}
#define F32(shape, ...) (&(DLTensor){.data = LIST(float, __VA_ARGS__), ON_HOST(kDLFloat, float), shape})
#define I64(shape, ...) (&(DLTensor){.data = LIST(int64_t, __VA_ARGS__), ON_HOST(kDLInt, int64_t), shape})
#define BOOL(shape, ...) (&(DLTensor){.data = LIST(bool, __VA_ARGS__), ON_HOST(kDLBool, bool), shape})
#define OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

#define HOLDS(condition) holds(condition, __LINE__, #condition)
#define OK(call) HOLDS((call) == TRUESPAN_STATUS_OK)
#define FAILS(status, cause, call) HOLDS((call) == TRUESPAN_STATUS_##status && strstr(truespan_message(), cause))

static int failures;

static inline void holds(bool condition, int line, const char *text) {
  if (!condition) {
    fprintf(stderr, "line %d: %s\n  the last message: %s\n", line, text, truespan_message());
    failures++;
  }
}

static inline size_t count_of(const DLTensor *tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= (size_t)tensor->shape[axis];
  return count;
}

/* Both are dense. Floats may differ by what five decimals leave open. */
static inline bool agree(const DLTensor *seen, const DLTensor *expected) {
  if (expected->dtype.code != kDLFloat)
    return memcmp(seen->data, expected->data, count_of(expected) * expected->dtype.bits / 8) == 0;
  for (size_t at = 0; at < count_of(expected); at++)
    if (!(fabsf(((float *)seen->data)[at] - ((float *)expected->data)[at]) < 1e-5f)) return false;
  return true;
}
