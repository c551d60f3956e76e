#include "engines/kernel/launch.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <mutex>

#include "engines/kernel/fenced_buffer.h"

namespace optape {
namespace {

// NaN in most float types, so that reading past an input spoils the result.
constexpr std::byte kPoison{0xFF};
// A huge finite number. Only an element that holds each poison in turn is
// unwritten.
constexpr std::byte kSecondPoison{0x7F};
constexpr std::byte kOutputFence{0xA5};

using Buffers = std::list<std::shared_ptr<FencedBuffer>>;

// Memory without fences, which its deleter frees.
abi::ManagedTensor& plain_tensor(const KernelDevice& device, DType dtype,
                                 const Shape& shape) {
  struct Owner {
    Shape shape;
    Shape strides;
    Tensor on_host;
    std::shared_ptr<std::byte> on_device;
    abi::ManagedTensor managed;
  };
  auto owner = std::make_unique<Owner>(
      Owner{shape,
            row_major_strides(shape),
            Tensor::empty(dtype, device.is_host() ? shape : Shape()),
            nullptr,
            {}});
  if (!device.is_host())
    owner->on_device =
        device.allocate(element_count(shape) * size_of(dtype) + 1);
  owner->managed = {
      1,
      0,
      owner.get(),
      [](abi::ManagedTensor* self) {
        delete static_cast<Owner*>(self->context);
      },
      0,
      {device.is_host() ? owner->on_host.data() : owner->on_device.get(),
       device.identity(), static_cast<int32_t>(shape.size()), to_dlpack(dtype),
       owner->shape.data(), owner->strides.data(), 0}};
  return owner.release()->managed;
}

// One call of the kernel, and any repeats of it.
class Attempt {
 public:
  Attempt(const FfiRuntime& runtime, const KernelDevice& device,
          std::byte poison)
      : runtime_(runtime), device_(device), poison_(poison) {
    current_ = this;
    runtime.set_allocator(allocate);
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() { current_ = nullptr; }

  Launched run(const FfiValue& kernel, const Call& call,
               const SecondValues& seconds, const Repeats& repeats) {
    FfiValues values;
    for (const Argument& argument : call.arguments) {
      values.push_back(
          import(argument.name, argument.value, call.writes_to(argument.name)));
    }
    const auto prepare = [&](int64_t run) {
      renew_inputs(seconds, run + 1 == repeats.count);
    };
    prepare(-1);
    const auto start = std::chrono::steady_clock::now();
    FfiValue returned = runtime_.call(kernel, values);
    device_.synchronize();
    Launched launched;
    launched.duration_ns =
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start)
            .count();
    // Fencing what a kernel allocates would be timed with it.
    is_timing_ = true;
    const auto run_again = [&] {
      returned = {};
      returned = runtime_.call(kernel, values);
    };
    launched.samples = device_.time(repeats, run_again, prepare);
    for (const auto& buffer : buffers_)
      append(launched.faults, buffer->reclaim());
    for (const PassedBuffer& passed : passed_) {
      if (passed.is_written) {
        launched.outcome.writes.push_back(
            {passed.name,
             {TensorValue::of(passed.buffer->elements().clone())}});
      } else if (std::memcmp(passed.buffer->bytes().data(), passed.original,
                             passed.buffer->bytes().numel()) != 0) {
        launched.faults.push_back("it changed its input " +
                                  passed.buffer->name());
      }
    }
    Value result = export_value(returned);
    if (List* items = result.get_if<List>()) {
      launched.outcome.results = *items;
    } else if (!result.is_none()) {
      launched.outcome.results = {result};
    }
    return launched;
  }

 private:
  struct PassedBuffer {
    std::string name;
    FencedBuffer* buffer;
    const std::byte* original;
    bool is_written;
  };

  void renew_inputs(const SecondValues& seconds, bool is_last_run) {
    // One sequence serves the whole process, so no two runs get equal inputs.
    static Generator random{1};
    for (const PassedBuffer& passed : passed_) {
      const auto second = seconds.find(passed.original);
      if (second == seconds.end()) continue;
      const Tensor bytes = passed.buffer->bytes();
      mix(passed.buffer->elements().dtype(), bytes.numel(), passed.original,
          is_last_run ? passed.original : second->second, bytes.data(), random);
      passed.buffer->refresh();
    }
  }

  // A kernel may keep a tensor that it allocated, so the runtime shares it.
  static abi::ManagedTensor& share(
      const std::shared_ptr<FencedBuffer>& buffer) {
    abi::ManagedTensor& managed = buffer->as_dlpack();
    managed.context = new std::shared_ptr(buffer);
    managed.deleter = [](abi::ManagedTensor* self) {
      delete static_cast<std::shared_ptr<FencedBuffer>*>(self->context);
    };
    return managed;
  }

  static int allocate(abi::Tensor* prototype, abi::ManagedTensor** result,
                      void* context, abi::SetError set_error) {
    static const KernelDevice host("cpu");
    static std::mutex mutex;
    try {
      const std::lock_guard lock(mutex);
      if (current_ == nullptr) throw Error("no call is under way");
      const Shape shape(prototype->shape, prototype->shape + prototype->rank);
      const KernelDevice& device =
          prototype->device.type == abi::kCpu ? host : current_->device_;
      if (current_->is_timing_) {
        *result = &plain_tensor(device, from_dlpack(prototype->dtype), shape);
        return 0;
      }
      *result =
          &share(current_->buffers_.emplace_back(std::make_shared<FencedBuffer>(
              device, "a tensor that it allocated",
              from_dlpack(prototype->dtype), shape, row_major_strides(shape),
              current_->poison_, kOutputFence)));
      return 0;
    } catch (const std::exception& error) {
      set_error(context, "MemoryError", error.what());
      return -1;
    }
  }

  FfiValue import_tensor(const std::string& name, const TensorValue& tensor,
                         bool is_written) {
    const bool is_dense = !tensor.data.defined() || tensor.data.is_contiguous();
    const auto& buffer = buffers_.emplace_back(std::make_shared<FencedBuffer>(
        device_, "`" + name + "`", tensor.dtype, tensor.shape,
        is_dense ? row_major_strides(tensor.shape) : tensor.data.strides(),
        poison_, is_written ? kOutputFence : kPoison));
    if (tensor.data.defined())
      std::copy_n(tensor.data.data(), buffer->bytes().numel(),
                  buffer->bytes().data());
    passed_.push_back({name, buffer.get(), tensor.data.data(), is_written});
    return runtime_.wrap(share(buffer));
  }

  FfiValue import(const std::string& name, const Value& value,
                  bool is_written) {
    if (value.is_none()) return {};
    if (const auto* tensor = value.get_if<TensorValue>())
      return import_tensor(name, *tensor, is_written);
    if (const auto* flag = value.get_if<bool>())
      return FfiValue::integer(*flag ? 1 : 0, abi::kBool);
    if (const auto* integer = value.get_if<int64_t>())
      return FfiValue::integer(*integer);
    if (const auto* text = value.get_if<std::string>())
      return FfiValue::text(*text);
    if (const auto* list = value.get_if<List>()) {
      FfiValues items;
      for (const Value& item : *list)
        items.push_back(import(name, item, false));
      return runtime_.call("ffi.Array", items);
    }
    FfiValue result = FfiValue::integer(0, abi::kReal);
    const auto* symbol = value.get_if<Symbol>();
    if (const auto* real = value.get_if<double>()) {
      result.any.real = *real;
    } else if (symbol != nullptr && symbol->kind == "dtype") {
      result.any.tag = abi::kDataType;
      result.any.dtype =
          to_dlpack(find_dtype(symbol->name).value_or(DType::kOpaque));
    } else {
      throw Unsupported("a kernel cannot be given {} as `{}`", to_string(value),
                        name);
    }
    return result;
  }

  Tensor export_tensor(const abi::Tensor& tensor) const {
    const DType dtype = from_dlpack(tensor.dtype);
    const Shape shape(tensor.shape, tensor.shape + tensor.rank);
    const Shape strides =
        tensor.strides != nullptr
            ? Shape(tensor.strides, tensor.strides + tensor.rank)
            : row_major_strides(shape);
    const std::byte* data =
        static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
    const Tensor span = Tensor::empty(dtype, {span_of(shape, strides)});
    if (tensor.device.type == abi::kCpu) {
      std::copy_n(data, span.byte_count(), span.data());
    } else if (tensor.device.type == device_.identity().type) {
      device_.download(span.data(), data, span.byte_count());
    } else {
      throw InvalidCall(
          "the kernel returned a tensor on a device of DLPack type {}",
          tensor.device.type);
    }
    return span.strided(shape, strides).contiguous();
  }

  Value export_value(const FfiValue& value) const {
    const abi::Any& any = value.any;
    switch (any.tag) {
      case abi::kNone:
        return {};
      case abi::kInteger:
        return {any.integer};
      case abi::kBool:
        return {any.integer != 0};
      case abi::kReal:
        return {any.real};
      case abi::kSmallString:
      case abi::kString:
        return {value.as_text()};
      case abi::kTensor:
        return {TensorValue::of(
            export_tensor(abi::content_of<abi::Tensor>(any.pointer)))};
      case abi::kArray: {
        List items(runtime_.call("ffi.ArraySize", {value}).any.integer);
        for (int64_t i = 0; i < std::ssize(items); ++i) {
          items[i] = export_value(
              runtime_.call("ffi.ArrayGetItem", {value, FfiValue::integer(i)}));
        }
        return {items};
      }
      default:
        return {Symbol{"object",
                       fmt::format("value with the type index {}", any.tag)}};
    }
  }

  static inline Attempt* current_ = nullptr;
  const FfiRuntime& runtime_;
  const KernelDevice& device_;
  std::byte poison_;
  bool is_timing_ = false;
  Buffers buffers_;
  std::vector<PassedBuffer> passed_;
};

// The bits of an element, or of the first half of one of 16 bytes.
uint64_t bits_at(const Tensor& tensor, int64_t position) {
  uint64_t bits = 0;
  const int64_t width = size_of(tensor.dtype());
  std::memcpy(&bits, tensor.data() + position * width,
              std::min<int64_t>(width, 8));
  return bits;
}

uint64_t pattern_of(std::byte poison, DType dtype) {
  return static_cast<uint64_t>(poison) * 0x0101010101010101 >>
         (64 - 8 * std::min<int64_t>(size_of(dtype), 8));
}

// Adding to an integer leaves no trace of the poison.
bool may_be_unwritten(const Tensor& output) {
  if (is_integral(output.dtype())) return true;
  const uint64_t poison = pattern_of(kPoison, output.dtype());
  for (int64_t i = 0, count = output.numel(); i < count; ++i) {
    if (bits_at(output, i) == poison) return true;
  }
  return false;
}

// Where the two outputs differ just as their poisons do.
Shape unwritten_positions(const Tensor& first, const Tensor& second) {
  const uint64_t ones = pattern_of(kPoison, first.dtype());
  const uint64_t gap = (pattern_of(kSecondPoison, first.dtype()) - ones) & ones;
  const bool is_integer = is_integral(first.dtype());
  Shape positions;
  for (int64_t i = 0, count = first.numel(); i < count; ++i) {
    const uint64_t bits = bits_at(first, i);
    if ((is_integer || bits == ones) &&
        ((bits_at(second, i) - bits) & ones) == gap)
      positions.push_back(i);
  }
  return positions;
}

std::string describe_unwritten(const Argument& output, const Shape& positions) {
  const Shape& shape = output.value.get_if<TensorValue>()->shape;
  return fmt::format(
      "it left {} of `{}` unwritten, or added to what they held: the first is "
      "at {}, the last at {}",
      counted(std::ssize(positions), "element"), output.name,
      to_string(unravel(positions.front(), shape)),
      to_string(unravel(positions.back(), shape)));
}

}  // namespace

Launched launch_kernel(const FfiRuntime& runtime, const KernelDevice& device,
                       const FfiValue& kernel, const Call& call,
                       const SecondValues& seconds, const Repeats& repeats) {
  Launched launched =
      Attempt(runtime, device, kPoison).run(kernel, call, seconds, repeats);
  if (repeats.count > 0) return launched;
  const Arguments outputs = launched.outcome.outputs();
  Arguments again;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto* output = outputs[i].value.get_if<TensorValue>();
    if (output == nullptr || !may_be_unwritten(output->data)) continue;
    if (again.empty())
      again = Attempt(runtime, device, kSecondPoison)
                  .run(kernel, call, {}, {})
                  .outcome.outputs();
    if (i >= again.size() ||
        to_string(again[i].value) != to_string(outputs[i].value))
      continue;
    const Shape unwritten =
        unwritten_positions(output->data, elements_of(again[i].value));
    if (!unwritten.empty())
      launched.faults.push_back(describe_unwritten(outputs[i], unwritten));
  }
  return launched;
}

}  // namespace optape
