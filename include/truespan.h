/* truespan: tensor kernels that give the right answer at any size and on any strided view.
 *
 * Each op takes its inputs, then `out`, which the caller owns, then the options of the call, which may
 * be null. docs/c.md has the rules that all share, and docs/ops.md each op's dtypes and accuracy. */

#ifndef TRUESPAN_H
#define TRUESPAN_H

/* Made by cbindgen from crates/capi. To renew it: TRUESPAN_RENEW=1 cargo test -p truespan-capi */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "truespan_dlpack.h"

// The most axes that a tensor may have.
#define TRUESPAN_MAX_RANK 64

// What a function returns. Later releases may add values.
typedef enum TruespanStatus {
  TRUESPAN_STATUS_OK = 0,
  // A null pointer, shapes or options that do not fit, a size that overflows, or an overlap.
  TRUESPAN_STATUS_SHAPE = 1,
  // A dtype that the op does not take, or a value that the dtype cannot hold.
  TRUESPAN_STATUS_DTYPE = 2,
  // An index outside its axis.
  TRUESPAN_STATUS_BAD_INDEX = 3,
  // The scratch does not fit in memory.
  TRUESPAN_STATUS_OUT_OF_MEMORY = 4,
  // The call's limits are below what the op needs.
  TRUESPAN_STATUS_LIMITS = 5,
  // A device is absent, mismatched or has failed.
  TRUESPAN_STATUS_DEVICE = 6,
  // `truespan_check` found bad values.
  TRUESPAN_STATUS_BAD_TENSOR = 7,
  // A result that was verified is wrong.
  TRUESPAN_STATUS_MISMATCH = 8,
  // A fault in truespan, caught before it could give a wrong answer.
  TRUESPAN_STATUS_INTERNAL = 9,
} TruespanStatus;

// A device that can be used.
typedef struct TruespanDevice {
  // `sizeof(TruespanDevice)`.
  size_t size;
  uint64_t total_bytes;
  uint64_t free_bytes;
  // What selects it, such as `cuda:0`.
  char name[32];
  char hardware[256];
} TruespanDevice;

// The options of attention. Zero is each field's default, and a null pointer to it that of all.
typedef struct TruespanAttention {
  // `sizeof(TruespanAttention)`.
  size_t size;
  // "bhsd", as for null, "bshd", or "thd" with `cu_seqlens_q`.
  const char *layout;
  // "top_left", "bottom_right", or "square", which is an error where the lengths differ.
  const char *causal;
  // The factor on the scores, by default 1 over the root of the head dim.
  double scale;
  // Bounds each scaled score `s` to `softcap * tanh(s / softcap)`.
  double softcap;
  // Broadcasts to [batch, heads, queries, keys]. Bools keep where they are true, and floats are added.
  const DLTensor *mask;
  // Two numbers: how many keys a query sees before and after its own position. -1 leaves a side open.
  const int64_t *window;
  // How many sequences are packed.
  size_t sequences;
  // On the host: where each starts in `q`, and where the last ends.
  const uint64_t *cu_seqlens_q;
  // The same for `k` and `v`, if it differs.
  const uint64_t *cu_seqlens_k;
  // Receives each row's log-sum-exp, in f32, as [batch, heads, queries] or [heads, tokens].
  const DLTensor *lse;
} TruespanAttention;

// What a call would do.
typedef struct TruespanPlan {
  // `sizeof(TruespanPlan)`.
  size_t size;
  uint64_t launches;
  // Temporary memory on the device.
  uint64_t scratch_bytes;
  // Temporary memory on the host, in which the pieces of streamed views are packed.
  uint64_t host_scratch_bytes;
  // The most that a launch addresses in one operand.
  uint64_t window_bytes;
  // What travels between devices, both ways together.
  uint64_t transfer_bytes;
  // The result's dtype, rank and shape.
  DLDataType dtype;
  int32_t ndim;
  int64_t shape[TRUESPAN_MAX_RANK];
  // The kernel's name, which may change between releases.
  char kernel[256];
  // The whole plan, to print.
  char text[1024];
} TruespanPlan;

// What verifying a result found.
typedef struct TruespanVerdict {
  // `sizeof(TruespanVerdict)`.
  size_t size;
  // How many elements were recomputed, if all were right.
  uint64_t recomputed;
  // After a mismatch: where the damage starts, what is there, and what should be.
  int64_t index[TRUESPAN_MAX_RANK];
  double seen;
  double expected;
  // The likeliest boundary of size there, such as `2^31 elements of a`, or nothing.
  char boundary[128];
} TruespanVerdict;

// The options that every op takes. Zero is each field's default, and a null pointer to it that of all.
typedef struct TruespanCall {
  // `sizeof(TruespanCall)`.
  size_t size;
  // Where to run: "cpu", "cuda", "cuda:N", "wgpu", "wgpu:N" or "best". Tensors that lie elsewhere travel
  // there, and the result comes back. By default an op runs where its tensors are.
  const char *device;
  // The `cudaStream_t` that orders the work, if the call involves a CUDA device.
  void *stream;
  // The most bytes of temporary memory. No limit changes a result's bits.
  uint64_t scratch_limit;
  // The most bytes that one launch may address in an operand.
  uint64_t window_limit;
  // The most bytes in one buffer.
  uint64_t buffer_limit;
  // The most groups in one launch.
  uint64_t grid_limit;
  // If this is set, nothing runs, and it is told the plan. Any tensor's `data` may then be null, and so may
  // `out` if the op has an input.
  struct TruespanPlan *explain;
  // If this is set, `out` holds anyone's result, and is not written. Chosen elements are recomputed in
  // f64, and a wrong one gives `TRUESPAN_STATUS_MISMATCH`.
  struct TruespanVerdict *verify;
} TruespanCall;

// The bad values of a tensor.
typedef struct TruespanFindings {
  // `sizeof(TruespanFindings)`.
  size_t size;
  uint64_t nan;
  uint64_t infinite;
  // How many finite values lie outside the range.
  uint64_t out_of_range;
  // The coordinates of the first, in row-major order.
  int64_t index[TRUESPAN_MAX_RANK];
} TruespanFindings;

// How a kernel slides over an image. Each array has an entry for each axis of space, of which there are one
// to three. Zero is each field's default, and a null pointer to it that of all.
typedef struct TruespanSliding {
  // `sizeof(TruespanSliding)`.
  size_t size;
  // "channels_first", as for null, or "channels_last".
  const char *layout;
  // By default 1 for a conv, and the kernel for a pool.
  uint64_t stride[3];
  // Before and after each axis.
  uint64_t padding[3][2];
  // Convs only.
  uint64_t dilation[3];
  // Convs only.
  uint64_t groups;
  // `truespan_conv` only: a mode of `truespan_pad`.
  const char *padding_mode;
  // `truespan_conv_transpose` only.
  uint64_t output_padding[3];
} TruespanSliding;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *truespan_version(void);

// Opens the device of this `name`, as `TruespanCall` takes it, or says why it is absent. `found` may be null.
enum TruespanStatus truespan_device(const char *name, struct TruespanDevice *found);

// `softmax(scale * q kT) v`, without ever storing the scores. `k` and `v` may have fewer heads than `q`.
enum TruespanStatus truespan_attention(const DLTensor *q,
                                       const DLTensor *k,
                                       const DLTensor *v,
                                       const struct TruespanAttention *options,
                                       const DLTensor *out,
                                       const struct TruespanCall *call);

// Joins `count` results over disjoint sets of keys. `layout` is as for attention, or null to find it from the
// shapes. `lse` receives the joined log-sum-exp, and may be null.
enum TruespanStatus truespan_merge_attention(const DLTensor *outputs,
                                             const DLTensor *lses,
                                             size_t count,
                                             const char *layout,
                                             const DLTensor *lse,
                                             const DLTensor *out,
                                             const struct TruespanCall *call);

// `a + b`. As in each function below, the arguments broadcast, and `out` may be exactly one of them.
enum TruespanStatus truespan_add(const DLTensor *a,
                                 const DLTensor *b,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// `a - b`.
enum TruespanStatus truespan_subtract(const DLTensor *a,
                                      const DLTensor *b,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// `a * b`.
enum TruespanStatus truespan_multiply(const DLTensor *a,
                                      const DLTensor *b,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// `a / b`.
enum TruespanStatus truespan_divide(const DLTensor *a,
                                    const DLTensor *b,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// The greater of `a` and `b`, or NaN.
enum TruespanStatus truespan_maximum(const DLTensor *a,
                                     const DLTensor *b,
                                     const DLTensor *out,
                                     const struct TruespanCall *call);

// The lesser of `a` and `b`, or NaN.
enum TruespanStatus truespan_minimum(const DLTensor *a,
                                     const DLTensor *b,
                                     const DLTensor *out,
                                     const struct TruespanCall *call);

// `a == b`, as bools.
enum TruespanStatus truespan_equal(const DLTensor *a,
                                   const DLTensor *b,
                                   const DLTensor *out,
                                   const struct TruespanCall *call);

// `a != b`, as bools.
enum TruespanStatus truespan_not_equal(const DLTensor *a,
                                       const DLTensor *b,
                                       const DLTensor *out,
                                       const struct TruespanCall *call);

// `a < b`, as bools.
enum TruespanStatus truespan_less(const DLTensor *a,
                                  const DLTensor *b,
                                  const DLTensor *out,
                                  const struct TruespanCall *call);

// `a <= b`, as bools.
enum TruespanStatus truespan_less_equal(const DLTensor *a,
                                        const DLTensor *b,
                                        const DLTensor *out,
                                        const struct TruespanCall *call);

// `a > b`, as bools.
enum TruespanStatus truespan_greater(const DLTensor *a,
                                     const DLTensor *b,
                                     const DLTensor *out,
                                     const struct TruespanCall *call);

// `a >= b`, as bools.
enum TruespanStatus truespan_greater_equal(const DLTensor *a,
                                           const DLTensor *b,
                                           const DLTensor *out,
                                           const struct TruespanCall *call);

// `condition ? a : b`.
enum TruespanStatus truespan_where(const DLTensor *condition,
                                   const DLTensor *a,
                                   const DLTensor *b,
                                   const DLTensor *out,
                                   const struct TruespanCall *call);

// `x`, held between `min` and `max`.
enum TruespanStatus truespan_clip(const DLTensor *x,
                                  const DLTensor *min,
                                  const DLTensor *max,
                                  const DLTensor *out,
                                  const struct TruespanCall *call);

// `|x|`.
enum TruespanStatus truespan_abs(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// `-x`.
enum TruespanStatus truespan_negative(const DLTensor *x,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// `e^x`.
enum TruespanStatus truespan_exp(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// The natural logarithm.
enum TruespanStatus truespan_log(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// The square root.
enum TruespanStatus truespan_sqrt(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// The hyperbolic tangent.
enum TruespanStatus truespan_tanh(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// `1 / (1 + e^-x)`.
enum TruespanStatus truespan_sigmoid(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// `x * sigmoid(x)`.
enum TruespanStatus truespan_silu(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// `x` times the standard normal distribution function of `x`.
enum TruespanStatus truespan_gelu(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// The approximation of `gelu` by a hyperbolic tangent.
enum TruespanStatus truespan_gelu_tanh(const DLTensor *x,
                                       const DLTensor *out,
                                       const struct TruespanCall *call);

// Looks for NaN, infinity and values outside `min` to `max`, in one pass, and waits for the answer. Any gives
// `TRUESPAN_STATUS_BAD_TENSOR`. Either bound may be infinite. `name`, which the message uses, and `findings`
// may be null.
enum TruespanStatus truespan_check(const DLTensor *x,
                                   double min,
                                   double max,
                                   const char *name,
                                   struct TruespanFindings *findings,
                                   const struct TruespanCall *call);

// The convolution of `x` with `w`, plus `bias`, which may be null.
enum TruespanStatus truespan_conv(const DLTensor *x,
                                  const DLTensor *w,
                                  const DLTensor *bias,
                                  const struct TruespanSliding *options,
                                  const DLTensor *out,
                                  const struct TruespanCall *call);

// Its transpose.
enum TruespanStatus truespan_conv_transpose(const DLTensor *x,
                                            const DLTensor *w,
                                            const DLTensor *bias,
                                            const struct TruespanSliding *options,
                                            const DLTensor *out,
                                            const struct TruespanCall *call);

// The greatest element of each window. `kernel` has an entry for each axis of space.
enum TruespanStatus truespan_max_pool(const DLTensor *x,
                                      const uint64_t *kernel,
                                      const struct TruespanSliding *options,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// The mean of each window, in which padding counts.
enum TruespanStatus truespan_avg_pool(const DLTensor *x,
                                      const uint64_t *kernel,
                                      const struct TruespanSliding *options,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// Enlarges each axis of space by its entry of `scale`. `mode` is "nearest", as for null, or "linear", and
// `layout` is as in `TruespanSliding`.
enum TruespanStatus truespan_upsample(const DLTensor *x,
                                      const double *scale,
                                      const char *mode,
                                      const char *layout,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// Copies `x` into `out`, and casts it to that dtype.
enum TruespanStatus truespan_copy(const DLTensor *x, const DLTensor *out, const struct TruespanCall *call);

// Pads `x`. `widths` holds the widths before and after each axis in turn. `mode` is "constant", as for null,
// "edge", "reflect", "symmetric" or "wrap".
enum TruespanStatus truespan_pad(const DLTensor *x,
                                 const uint64_t *widths,
                                 const char *mode,
                                 double value,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// Joins an array of `count` tensors along `axis`.
enum TruespanStatus truespan_concat(const DLTensor *tensors,
                                    size_t count,
                                    int64_t axis,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// Makes `count` views of `x` along `axis`: equal parts if `indices` is null, and otherwise those that its
// `count - 1` entries part. The `shape` and `strides` of each of `parts` must have room for `x`'s rank.
enum TruespanStatus truespan_split(const DLTensor *x,
                                   const int64_t *indices,
                                   int64_t axis,
                                   DLTensor *parts,
                                   size_t count);

// The positions of `axis` that `indices` names. Negative ones count from the end.
enum TruespanStatus truespan_take(const DLTensor *x,
                                  const DLTensor *indices,
                                  int64_t axis,
                                  const DLTensor *out,
                                  const struct TruespanCall *call);

// `x` with `updates` put at `indices`, or if `adds`, added there. `out` may be exactly `x`.
enum TruespanStatus truespan_scatter(const DLTensor *x,
                                     const DLTensor *indices,
                                     const DLTensor *updates,
                                     int64_t axis,
                                     bool adds,
                                     const DLTensor *out,
                                     const struct TruespanCall *call);

// Fills `out` with `value`.
enum TruespanStatus truespan_full(double value, const DLTensor *out, const struct TruespanCall *call);

// Fills the vector `out` with 0, 1, 2 and so on.
enum TruespanStatus truespan_arange(const DLTensor *out, const struct TruespanCall *call);

// Fills `out` with standard normal values. Each depends only on `seed`, and on `offset` plus its index.
enum TruespanStatus truespan_random_normal(uint64_t seed,
                                           uint64_t offset,
                                           const DLTensor *out,
                                           const struct TruespanCall *call);

// Likewise, from 0 to below 1.
enum TruespanStatus truespan_random_uniform(uint64_t seed,
                                            uint64_t offset,
                                            const DLTensor *out,
                                            const struct TruespanCall *call);

// Likewise, from `low` to below `high`.
enum TruespanStatus truespan_random_integers(int64_t low,
                                             int64_t high,
                                             uint64_t seed,
                                             uint64_t offset,
                                             const DLTensor *out,
                                             const struct TruespanCall *call);

// The matrix product, by NumPy's rules.
enum TruespanStatus truespan_matmul(const DLTensor *a,
                                    const DLTensor *b,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// `x` times the transpose of `w`, plus `bias`, which may be null.
enum TruespanStatus truespan_linear(const DLTensor *x,
                                    const DLTensor *w,
                                    const DLTensor *bias,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// The sum over `count` `axes`, or over all if `axes` is null, in the dtype of `out`. Negative axes count
// from the end, and `keepdims` leaves them with length 1. The reductions below take the same.
enum TruespanStatus truespan_sum(const DLTensor *x,
                                 const int64_t *axes,
                                 size_t count,
                                 bool keepdims,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// The mean, in the dtype of `out`.
enum TruespanStatus truespan_mean(const DLTensor *x,
                                  const int64_t *axes,
                                  size_t count,
                                  bool keepdims,
                                  const DLTensor *out,
                                  const struct TruespanCall *call);

// The greatest element, or NaN.
enum TruespanStatus truespan_max(const DLTensor *x,
                                 const int64_t *axes,
                                 size_t count,
                                 bool keepdims,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// The least element, or NaN.
enum TruespanStatus truespan_min(const DLTensor *x,
                                 const int64_t *axes,
                                 size_t count,
                                 bool keepdims,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// The position of the first greatest element, as i64.
enum TruespanStatus truespan_argmax(const DLTensor *x,
                                    const int64_t *axes,
                                    size_t count,
                                    bool keepdims,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// The position of the first least element, as i64.
enum TruespanStatus truespan_argmin(const DLTensor *x,
                                    const int64_t *axes,
                                    size_t count,
                                    bool keepdims,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// Whether any element is not zero.
enum TruespanStatus truespan_any(const DLTensor *x,
                                 const int64_t *axes,
                                 size_t count,
                                 bool keepdims,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// Whether no element is zero.
enum TruespanStatus truespan_all(const DLTensor *x,
                                 const int64_t *axes,
                                 size_t count,
                                 bool keepdims,
                                 const DLTensor *out,
                                 const struct TruespanCall *call);

// The running sums along `*axis`, or along all elements if `axis` is null, in the dtype of `out`.
enum TruespanStatus truespan_cumsum(const DLTensor *x,
                                    const int64_t *axis,
                                    const DLTensor *out,
                                    const struct TruespanCall *call);

// The softmax along `axis`.
enum TruespanStatus truespan_softmax(const DLTensor *x,
                                     int64_t axis,
                                     const DLTensor *out,
                                     const struct TruespanCall *call);

// Normalises the last axis, or as many last axes as `weight` has. `weight` and `bias` may be null.
enum TruespanStatus truespan_layer_norm(const DLTensor *x,
                                        const DLTensor *weight,
                                        const DLTensor *bias,
                                        double eps,
                                        const DLTensor *out,
                                        const struct TruespanCall *call);

// Likewise, by the root of the mean square.
enum TruespanStatus truespan_rms_norm(const DLTensor *x,
                                      const DLTensor *weight,
                                      double eps,
                                      const DLTensor *out,
                                      const struct TruespanCall *call);

// Normalises each of `groups` runs of channels. `layout` is "channels_first", as for null, or "channels_last".
enum TruespanStatus truespan_group_norm(const DLTensor *x,
                                        uint64_t groups,
                                        const DLTensor *weight,
                                        const DLTensor *bias,
                                        double eps,
                                        const char *layout,
                                        const DLTensor *out,
                                        const struct TruespanCall *call);

// Rotates pairs of the last axis. Tables of `n` columns pair `i` with `i + n`, or if `interleaved`, `2i` with
// `2i + 1`, and leave the rest.
enum TruespanStatus truespan_rope(const DLTensor *x,
                                  const DLTensor *cos,
                                  const DLTensor *sin,
                                  bool interleaved,
                                  const DLTensor *out,
                                  const struct TruespanCall *call);

// Why this thread's last failed call failed, in UTF-8. It is never null, and lasts until the thread's
// next failure.
const char *truespan_message(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TRUESPAN_H */
