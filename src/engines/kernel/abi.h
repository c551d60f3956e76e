#pragma once

#include <cstddef>
#include <cstdint>

// The parts of DLPack 1 and of TVM-FFI's stable C ABI that a caller needs.
// Debian 12 has no TVM-FFI, and its dlpack.h is version 0.6, which lacks the
// versioned tensor, bool and the 8-bit floats. So they are declared here.

namespace optape::abi {

struct DataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

struct Device {
  int32_t type;
  int32_t id;
};

inline constexpr int32_t kCpu = 1;

struct Tensor {
  void* data;
  Device device;
  int32_t rank;
  DataType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct ManagedTensor {
  uint32_t major_version;
  uint32_t minor_version;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  Tensor tensor;
};

enum Tag : int32_t {
  kNone = 0,
  kInteger = 1,
  kBool = 2,
  kReal = 3,
  kDataType = 5,
  kCString = 8,
  kSmallString = 11,
  kFirstObject = 64,  // From here on, values are counted.
  kString = 65,
  kTensor = 70,
  kArray = 71,
};

struct Any {
  int32_t tag = kNone;
  uint32_t small_length = 0;
  union {
    int64_t integer = 0;
    double real;
    void* pointer;
    const char* text;
    DataType dtype;
  };
};

struct ByteArray {
  const char* data;
  size_t size;
};

struct ErrorContent {
  ByteArray kind;
  ByteArray message;
};

// What follows the header of a counted object.
template <typename Content>
const Content& content_of(const void* object) {
  constexpr size_t kHeaderSize = 24;
  return *reinterpret_cast<const Content*>(static_cast<const char*>(object) +
                                           kHeaderSize);
}

using SetError = void (*)(void* context, const char* kind, const char* message);
using Allocator = int (*)(Tensor* prototype, ManagedTensor** result,
                          void* context, SetError);

}  // namespace optape::abi
