/* CUDA memory on the caller's stream. The driver is loaded by hand, so that this builds without NVIDIA's headers. */

#include <dlfcn.h>
#include <pthread.h>

#include "testing.h"

enum { NON_BLOCKING = 1, NOT_READY = 600, F32_THREE = 0x40400000 };

static void *driver;
#define CUDA(name, parameters) ((int(*) parameters)dlsym(driver, #name))

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void wait_at_gate(void *unused) {
  (void)unused;
  pthread_mutex_lock(&gate);
  pthread_mutex_unlock(&gate);
}

int main(void) {
  if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) return 2;
  void *context, *stream;
  DLTensor x = *F32(SHAPE(2, 2), 0);
  x.device.device_type = kDLCUDA;
  DLTensor out = x;
  HOLDS(CUDA(cuInit, (unsigned))(0) == 0);
  HOLDS(CUDA(cuDevicePrimaryCtxRetain, (void **, int))(&context, 0) == 0);
  HOLDS(CUDA(cuCtxSetCurrent, (void *))(context) == 0);
  HOLDS(CUDA(cuStreamCreate, (void **, unsigned))(&stream, NON_BLOCKING) == 0);
  HOLDS(CUDA(cuMemAlloc_v2, (void **, size_t))(&x.data, 16) == 0);
  HOLDS(CUDA(cuMemAlloc_v2, (void **, size_t))(&out.data, 16) == 0);

  /* Loading a kernel may wait for the device, so each is loaded before the stream is held back. */
  TruespanCall *call = OPTIONS(TruespanCall, .stream = stream);
  HOLDS(CUDA(cuMemsetD32Async, (void *, unsigned, size_t, void *))(x.data, 0, 4, stream) == 0);
  OK(truespan_matmul(&x, &x, &out, call));
  HOLDS(CUDA(cuStreamSynchronize, (void *))(stream) == 0);

  pthread_mutex_lock(&gate);
  HOLDS(CUDA(cuLaunchHostFunc, (void *, void (*)(void *), void *))(stream, wait_at_gate, NULL) == 0);
  HOLDS(CUDA(cuMemsetD32Async, (void *, unsigned, size_t, void *))(x.data, F32_THREE, 4, stream) == 0);
  OK(truespan_matmul(&x, &x, &out, call));
  HOLDS(CUDA(cuStreamQuery, (void *))(stream) == NOT_READY);
  pthread_mutex_unlock(&gate);

  DLTensor *seen = F32(SHAPE(2, 2), 0, 0, 0, 0);
  call->device = "cuda";
  OK(truespan_copy(&out, seen, call));
  HOLDS(agree(seen, F32(SHAPE(2, 2), 18, 18, 18, 18)));
  return failures > 0;
}
