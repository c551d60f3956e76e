// A stand-in for libcuda.so.1, whose device memory is the heap.

#include <cstdlib>
#include <cstring>

extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }
int cuDeviceGet(int* device, int ordinal) {
  return (*device = ordinal) < 2 ? 0 : 101;
}
int cuDevicePrimaryCtxRetain(void** /*context*/, int /*device*/) { return 0; }
int cuCtxSetCurrent(void* /*context*/) { return 0; }
int cuCtxSynchronize() {
  return std::getenv("MOCK_FAULT") != nullptr ? 700 : 0;
}
int cuMemAlloc_v2(void** memory, size_t size) {
  return (*memory = std::malloc(size)) != nullptr ? 0 : 2;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == 700 ? "an illegal memory access was encountered"
                        : "invalid device ordinal";
  return 0;
}

int cuMemFree_v2(void* memory) {
  std::free(memory);
  return 0;
}

int cuMemcpyHtoD_v2(void* target, const void* source, size_t size) {
  std::memcpy(target, source, size);
  return 0;
}

int cuMemcpyDtoH_v2(void* target, const void* source, size_t size) {
  return cuMemcpyHtoD_v2(target, source, size);
}
}
