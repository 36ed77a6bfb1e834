/* Every op and option on host memory, computed on the device that the argument names. */

#include "testing.h"

static TruespanCall call = {.size = sizeof call};

/* The output is exactly as large as the result, so that valgrind sees a write past it. */
static DLTensor poisoned_like(const DLTensor *tensor) {
  size_t bytes = count_of(tensor) * tensor->dtype.bits / 8;
  DLTensor blank = *tensor;
  blank.data = memset(malloc(bytes), 0xff, bytes);
  return blank;
}

#define GIVES(expected, op, ...)                  \
  do {                                            \
    DLTensor *right = expected;                   \
    DLTensor out = poisoned_like(right);          \
    OK(truespan_##op(__VA_ARGS__, &out, &call));  \
    HOLDS(agree(&out, right));                    \
    free(out.data);                               \
  } while (0)

#define SQUARE F32(SHAPE(2, 2), 1, 2, 3, 4)
#define LINE F32(SHAPE(1, 1, 4), 1, 2, 3, 4)

static void products(void) {
  GIVES(F32(SHAPE(2), 21, 43), matmul, SQUARE, F32(SHAPE(2), 1, 10));
  GIVES(F32(SHAPE(2, 1), 26, 48), linear, SQUARE, F32(SHAPE(1, 2), 1, 10), F32(SHAPE(1), 5));
  GIVES(F32(SHAPE(2, 1), 21, 43), linear, SQUARE, F32(SHAPE(1, 2), 1, 10), NULL);
}

static void views(void) {
  DLTensor turned = *SQUARE;
  turned.strides = LIST(int64_t, -1, 2);
  turned.byte_offset = sizeof(float);
  GIVES(F32(SHAPE(2, 2), 2, 4, 1, 3), copy, &turned);

  int64_t shapes[2][2], strides[2][2];
  DLTensor parts[] = {{.shape = shapes[0], .strides = strides[0]}, {.shape = shapes[1], .strides = strides[1]}};
  OK(truespan_split(&turned, NULL, -1, parts, 2));
  GIVES(F32(SHAPE(2, 1), 4, 3), copy, &parts[1]);
  OK(truespan_split(F32(SHAPE(1, 3), 1, 2, 3), LIST(int64_t, 1), 1, parts, 2));
  GIVES(F32(SHAPE(1, 2), 2, 3), copy, &parts[1]);
}

static void moves(void) {
  GIVES(I64(SHAPE(2, 2), 1, 2, 3, 4), copy, SQUARE);
  GIVES(F32(SHAPE(3, 3), 9, 9, 9, 1, 2, 9, 3, 4, 9), pad, SQUARE, LIST(uint64_t, 1, 0, 0, 1), NULL, 9);
  GIVES(F32(SHAPE(2, 3), 2, 1, 2, 4, 3, 4), pad, SQUARE, LIST(uint64_t, 0, 0, 1, 0), "reflect", 0);
  GIVES(F32(SHAPE(2, 3), 1, 2, 5, 3, 4, 6), concat, LIST(DLTensor, *SQUARE, *F32(SHAPE(2, 1), 5, 6)), 2, -1);
  GIVES(F32(SHAPE(2, 1), 2, 4), take, SQUARE, I64(SHAPE(1), -1), 1);
  GIVES(F32(SHAPE(2, 2), 1, 2, 7, 8), scatter, SQUARE, I64(SHAPE(1), 1), F32(SHAPE(1, 2), 7, 8), 0, false);
  GIVES(F32(SHAPE(2, 2), 1, 2, 10, 12), scatter, SQUARE, I64(SHAPE(1), 1), F32(SHAPE(1, 2), 7, 8), 0, true);
}

static void generators(void) {
  GIVES(I64(SHAPE(2), 7, 7), full, 7);
  DLTensor *counted = I64(SHAPE(3), 9, 9, 9), *drawn = F32(SHAPE(3), 9, 9, 9);
  float *values = drawn->data;
  OK(truespan_arange(counted, &call));
  HOLDS(agree(counted, I64(SHAPE(3), 0, 1, 2)));

  OK(truespan_random_normal(5, 0, drawn, &call));
  HOLDS(values[0] != values[1]);
  GIVES(F32(SHAPE(2), values[1], values[2]), random_normal, 5, 1);
  OK(truespan_random_uniform(5, 0, drawn, &call));
  HOLDS(values[0] != values[1] && values[2] >= 0 && values[2] < 1);
  GIVES(F32(SHAPE(1), values[2]), random_uniform, 5, 2);
  GIVES(I64(SHAPE(2), -3, -3), random_integers, -3, -2, 5, 0);
}

static void elementwise(void) {
  DLTensor *x = F32(SHAPE(3), -1, 2, 4), *two = F32(SCALAR, 2);
  GIVES(F32(SHAPE(3), 1, 4, 6), add, x, two);
  GIVES(F32(SHAPE(3), -3, 0, 2), subtract, x, two);
  GIVES(F32(SHAPE(3), -2, 4, 8), multiply, x, two);
  GIVES(F32(SHAPE(3), -0.5f, 1, 2), divide, x, two);
  GIVES(F32(SHAPE(3), 2, 2, 4), maximum, x, two);
  GIVES(F32(SHAPE(3), -1, 2, 2), minimum, x, two);
  GIVES(BOOL(SHAPE(3), 0, 1, 0), equal, x, two);
  GIVES(BOOL(SHAPE(3), 1, 0, 1), not_equal, x, two);
  GIVES(BOOL(SHAPE(3), 1, 0, 0), less, x, two);
  GIVES(BOOL(SHAPE(3), 1, 1, 0), less_equal, x, two);
  GIVES(BOOL(SHAPE(3), 0, 0, 1), greater, x, two);
  GIVES(BOOL(SHAPE(3), 0, 1, 1), greater_equal, x, two);
  GIVES(F32(SHAPE(3), -1, 2, 2), where, BOOL(SHAPE(3), 1, 1, 0), x, two);
  GIVES(F32(SHAPE(3), 0, 2, 3), clip, x, F32(SCALAR, 0), F32(SCALAR, 3));
  GIVES(F32(SHAPE(3), 1, 2, 4), abs, x);
  GIVES(F32(SHAPE(3), 1, -2, -4), negative, x);
  GIVES(F32(SCALAR, 7.389056f), exp, two);
  GIVES(F32(SCALAR, 0.693147f), log, two);
  GIVES(F32(SCALAR, 1.414214f), sqrt, two);
  GIVES(F32(SCALAR, 0.964028f), tanh, two);
  GIVES(F32(SCALAR, 0.880797f), sigmoid, two);
  GIVES(F32(SCALAR, 1.761594f), silu, two);
  GIVES(F32(SCALAR, 1.954500f), gelu, two);
  GIVES(F32(SCALAR, 1.954598f), gelu_tanh, two);

  OK(truespan_add(x, x, x, &call));
  HOLDS(agree(x, F32(SHAPE(3), -2, 4, 8)));
}

static void rows(void) {
  int64_t first = 0, last = -1;
  GIVES(F32(SCALAR, 10), sum, SQUARE, NULL, 0, false);
  GIVES(F32(SHAPE(2, 1), 1.5f, 3.5f), mean, SQUARE, &last, 1, true);
  GIVES(F32(SHAPE(2), 3, 4), max, SQUARE, &first, 1, false);
  GIVES(F32(SHAPE(2), 1, 3), min, SQUARE, &last, 1, false);
  GIVES(I64(SCALAR, 3), argmax, SQUARE, NULL, 0, false);
  GIVES(I64(SHAPE(2), 0, 0), argmin, SQUARE, &last, 1, false);
  GIVES(BOOL(SCALAR, 1), any, F32(SHAPE(2), 0, 3), NULL, 0, false);
  GIVES(BOOL(SCALAR, 0), all, F32(SHAPE(2), 0, 3), NULL, 0, false);
  GIVES(F32(SHAPE(4), 1, 3, 6, 10), cumsum, SQUARE, NULL);
  GIVES(F32(SHAPE(2, 2), 1, 2, 4, 6), cumsum, SQUARE, &first);

  DLTensor *pair = F32(SHAPE(1, 2), 1, 7), *weight = F32(SHAPE(2), 5, 10), *bias = F32(SHAPE(2), 1, 2);
  GIVES(F32(SHAPE(2, 2), 0.119203f, 0.119203f, 0.880797f, 0.880797f), softmax, SQUARE, 0);
  GIVES(F32(SHAPE(1, 2), -2, 8), layer_norm, pair, weight, bias, 16);
  GIVES(F32(SHAPE(1, 2), 0.5f, 7), rms_norm, pair, weight, 75);
  GIVES(F32(SHAPE(1, 1, 2), -2, 8), group_norm, F32(SHAPE(1, 1, 2), 1, 7), 1, weight, bias, 16, "channels_last");

  DLTensor *cosines = F32(SHAPE(2), 0, 0), *sines = F32(SHAPE(2), 1, 1);
  GIVES(F32(SHAPE(1, 1, 4), -3, -4, 1, 2), rope, LINE, cosines, sines, false);
  GIVES(F32(SHAPE(1, 1, 4), -2, 1, -4, 3), rope, LINE, cosines, sines, true);
}

#define SLIDING(...) OPTIONS(TruespanSliding, __VA_ARGS__)

static void images(void) {
  DLTensor *taps = F32(SHAPE(1, 1, 2), 1, 10);
  GIVES(F32(SHAPE(1, 1, 3), 22, 33, 44), conv, LINE, taps, F32(SHAPE(1), 1), NULL);
  GIVES(F32(SHAPE(1, 1, 2), 21, 42), conv, LINE, taps, NULL,
        SLIDING(.stride = {2}, .padding = {{1, 0}}, .dilation = {2}, .padding_mode = "edge"));
  GIVES(F32(SHAPE(1, 2, 2), 1, 20, 3, 40), conv, F32(SHAPE(1, 2, 2), 1, 2, 3, 4), F32(SHAPE(2, 1, 1), 1, 10), NULL,
        SLIDING(.groups = 2, .layout = "channels_last"));
  GIVES(F32(SHAPE(1, 1, 5), 1, 10, 2, 20, 0), conv_transpose, F32(SHAPE(1, 1, 2), 1, 2), taps, NULL,
        SLIDING(.stride = {2}, .output_padding = {1}));
  GIVES(F32(SHAPE(1, 1, 2), 2, 4), max_pool, LINE, LIST(uint64_t, 2), NULL);
  GIVES(F32(SHAPE(1, 1, 4), 0.5f, 1.5f, 2.5f, 3.5f), avg_pool, LINE, LIST(uint64_t, 2),
        SLIDING(.stride = {1}, .padding = {{1, 0}}));
  GIVES(F32(SHAPE(1, 1, 4), 1, 1, 10, 10), upsample, taps, LIST(double, 2), NULL, NULL);
  GIVES(F32(SHAPE(1, 4, 1), 1, 1.25f, 1.75f, 2), upsample, F32(SHAPE(1, 2, 1), 1, 2), LIST(double, 2), "linear",
        "channels_last");
}

#define ATTENDING(...) OPTIONS(TruespanAttention, __VA_ARGS__)
#define HEAD(...) F32(SHAPE(1, 1, 2, 1), __VA_ARGS__)

static void attention(void) {
  DLTensor *zeros = HEAD(0, 0), *v = HEAD(2, 4), *lse = F32(SHAPE(1, 1, 2), 9, 9);
  GIVES(HEAD(3, 3), attention, zeros, zeros, v, NULL);
  GIVES(HEAD(2, 3), attention, zeros, zeros, v, ATTENDING(.causal = "square", .lse = lse));
  HOLDS(agree(lse, F32(SHAPE(1, 1, 2), 0, logf(2))));
  GIVES(HEAD(3, 4), attention, zeros, zeros, v, ATTENDING(.window = LIST(int64_t, 0, -1)));
  GIVES(HEAD(4, 4), attention, zeros, zeros, v, ATTENDING(.mask = BOOL(SHAPE(2), 0, 1)));
  GIVES(HEAD(3.5f, 3), attention, HEAD(1, 0), HEAD(0, 1), v, ATTENDING(.scale = log(3)));
  GIVES(HEAD(3.5f, 3), attention, HEAD(99, 0), HEAD(0, 1), v, ATTENDING(.softcap = log(3)));
  GIVES(HEAD(2, 4), attention, zeros, zeros, v, ATTENDING(.layout = "bshd"));

  DLTensor *tokens = F32(SHAPE(3, 1, 1), 0, 0, 0), *values = F32(SHAPE(3, 1, 1), 1, 2, 4);
  TruespanAttention *packed = ATTENDING(.layout = "thd", .sequences = 2, .cu_seqlens_q = LIST(uint64_t, 0, 1, 3));
  GIVES(F32(SHAPE(3, 1, 1), 1, 3, 3), attention, tokens, tokens, values, packed);
  packed->cu_seqlens_k = LIST(uint64_t, 0, 2, 3);
  GIVES(F32(SHAPE(3, 1, 1), 1.5f, 4, 4), attention, tokens, tokens, values, packed);

  DLTensor lses[] = {*F32(SHAPE(1, 1, 2), 0, 0), *F32(SHAPE(1, 1, 2), 0, logf(3))};
  GIVES(HEAD(1, 3), merge_attention, LIST(DLTensor, *zeros, *v), lses, 2, "bhsd", lse);
  HOLDS(agree(lse, F32(SHAPE(1, 1, 2), logf(2), logf(4))));
}

static void guards(void) {
  TruespanFindings found = {.size = sizeof found};
  OK(truespan_check(SQUARE, 1, 4, NULL, NULL, &call));
  FAILS(BAD_TENSOR, "latents", truespan_check(F32(SHAPE(2, 2), 1, 9, NAN, NAN), -INFINITY, 4, "latents", &found, &call));
  HOLDS(found.nan == 2 && found.infinite == 0 && found.out_of_range == 1 && found.index[0] == 0 && found.index[1] == 1);

  TruespanVerdict verdict = {.size = sizeof verdict};
  TruespanCall *verifying = OPTIONS(TruespanCall, .verify = &verdict);
  OK(truespan_matmul(SQUARE, SQUARE, F32(SHAPE(2, 2), 7, 10, 15, 22), verifying));
  HOLDS(verdict.recomputed == 4);
  FAILS(MISMATCH, "matmul", truespan_matmul(SQUARE, SQUARE, F32(SHAPE(2, 2), 7, 10, 0, 0), verifying));
  HOLDS(verdict.index[0] == 1 && verdict.index[1] == 0 && verdict.seen == 0 && verdict.expected == 15);
}

static void plans(void) {
  TruespanPlan plan = {.size = sizeof plan};
  DLTensor unborn = {ON_HOST(kDLFloat, float), SHAPE(64, 64)};
  OK(truespan_copy(&unborn, NULL, OPTIONS(TruespanCall, .explain = &plan, .window_limit = 4096)));
  HOLDS(plan.launches == 4 && plan.window_bytes == 4096 && strstr(plan.text, plan.kernel));
  OK(truespan_argmax(&unborn, LIST(int64_t, 0), 1, false, NULL, OPTIONS(TruespanCall, .explain = &plan, .device = call.device)));
  HOLDS(plan.ndim == 1 && plan.shape[0] == 64 && plan.dtype.code == kDLInt && plan.dtype.bits == 64);
  HOLDS((plan.transfer_bytes == 0) == (strcmp(call.device, "cpu") == 0));
}

int main(int count, char **words) {
  TruespanDevice device = {.size = sizeof device};
  OK(truespan_device(call.device = count > 1 ? words[1] : "cpu", &device));
  HOLDS(device.free_bytes > 0 && device.free_bytes <= device.total_bytes);
  void (*groups[])(void) = {products, views, moves, generators, elementwise, rows, images, attention, guards, plans};
  for (size_t at = 0; at < sizeof groups / sizeof *groups; at++) groups[at]();
  printf("%s on %s\n", truespan_version(), device.name);
  return failures > 0;
}
