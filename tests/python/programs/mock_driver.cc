// A stand-in for libcuda.so.1, whose device memory is the heap and whose
// kernels are those of kernels_on_host.cu, if that is linked in.

#include <dlfcn.h>
#include <ucontext.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kIllegalAddress = 700;

using Clock = std::chrono::steady_clock;
using Kernel = void (*)(void* parameters);

// The threads of a block take turns from one barrier to the next.
struct Fiber {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(64 << 10);
  bool is_done = false;
};

int the_stream = 0;
bool has_faulted = false;
ucontext_t scheduler;
Fiber* current = nullptr;
Kernel running = nullptr;
void* running_parameters = nullptr;

long number_in(const char* variable, long otherwise) {  // NOLINT
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stol(text) : otherwise;
}

void run_fiber() {
  running(running_parameters);
  current->is_done = true;
}

}  // namespace

extern "C" {

unsigned mock_block = 0;
unsigned mock_thread = 0;

void mock_barrier() { swapcontext(&current->context, &scheduler); }

// False if some threads leave while others wait, which hangs a real device.
static bool run_block(std::vector<Fiber>& fibers) {
  for (Fiber& fiber : fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler;
    fiber.is_done = false;
    makecontext(&fiber.context, run_fiber, 0);
  }
  // Both orders occur, so that a missing barrier shows.
  const size_t last = fibers.size() - 1;
  for (size_t done = 0; done == 0;) {
    for (size_t i = 0; i <= last; ++i) {
      mock_thread = mock_block % 2 == 0 ? i : last - i;
      current = &fibers[mock_thread];
      swapcontext(&scheduler, &current->context);
      done += current->is_done ? 1 : 0;
    }
    if (done != 0 && done != fibers.size()) return false;
  }
  return true;
}

int cuLaunchKernel(void* kernel, unsigned blocks, unsigned /*y*/,
                   unsigned /*z*/, unsigned threads, unsigned /*y*/,
                   unsigned /*z*/, unsigned /*shared*/, void* stream,
                   void** parameters, void** /*extra*/) {
  if (stream != &the_stream || blocks == 0) return kInvalidValue;
  static std::vector<Fiber> fibers(threads);
  running = reinterpret_cast<Kernel>(kernel);
  running_parameters = parameters[0];
  has_faulted |= blocks == number_in("MOCK_FAULTY_BLOCKS", 0);
  for (mock_block = 0; mock_block < blocks; ++mock_block)
    has_faulted |= !run_block(fibers);
  return 0;
}

int cuModuleLoadData(void** module, const char* image) {
  *module = nullptr;
  if (std::strncmp(image, "\177ELF", 4) != 0) return kInvalidValue;
  *module = dlopen("libcuda.so.1", RTLD_NOW);
  return 0;
}

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  *kernel = dlsym(module, (std::string("launch_") + name).c_str());
  return *kernel != nullptr ? 0 : kInvalidValue;
}

// NVRTC looks for the driver's cache. It uses none of a table that is this
// short.
int cuGetExportTable(const void** table, const void* /*id*/) {
  static const size_t size = sizeof size;
  *table = &size;
  return 0;
}

int cuInit(unsigned /*flags*/) { return 0; }
int cuDriverGetVersion(int* version) {
  *version = std::getenv("MOCK_OLD_DRIVER") != nullptr ? 12080 : 13000;
  return 0;
}
int cuDeviceGet(int* device, int ordinal) {
  return (*device = ordinal) < 2 ? 0 : 101;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Mock GPU");
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? 8 + device : 0;
  return attribute == 75 || attribute == 76 ? 0 : kInvalidValue;
}

int cuDevicePrimaryCtxRetain(void** /*context*/, int /*device*/) { return 0; }
int cuCtxSetCurrent(void* /*context*/) { return 0; }
int cuCtxSynchronize() {
  return has_faulted || number_in("MOCK_FAULT", 0) != 0 ? kIllegalAddress : 0;
}

int cuStreamCreate(void** stream, unsigned /*flags*/) {
  *stream = &the_stream;
  return 0;
}

int cuEventCreate(Clock::time_point** event, unsigned /*flags*/) {
  *event = new Clock::time_point;
  return 0;
}

int cuEventRecord(Clock::time_point* event, void* stream) {
  *event = Clock::now();
  return stream == &the_stream ? 0 : kInvalidValue;
}

// Always 7 ms, which tells a time by events from one by the host's clock.
int cuEventElapsedTime(float* milliseconds, const Clock::time_point* start,
                       const Clock::time_point* end) {
  *milliseconds = 7;
  return *start <= *end ? 0 : kInvalidValue;
}

int cuEventDestroy_v2(const Clock::time_point* event) {
  delete event;
  return 0;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == kIllegalAddress ? "an illegal memory access was encountered"
          : status == kInvalidValue ? "invalid argument"
                                    : "invalid device ordinal";
  return 0;
}

int cuMemAlloc_v2(void** memory, size_t size) {
  return size == 0                                ? kInvalidValue
         : posix_memalign(memory, 256, size) == 0 ? 0
                                                  : 2;
}

int cuMemFree_v2(void* memory) {
  std::free(memory);
  return 0;
}

int cuMemsetD8_v2(void* /*memory*/, unsigned char /*value*/, size_t size) {
  std::fprintf(stderr, "swept %zu bytes\n", size);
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
