#include "tape/codec.h"

#include <cstring>

#include "core/error.h"

namespace optape {
namespace {

// Indices into Value::content.
enum Tag : int64_t {
  kNone,
  kBool,
  kInteger,
  kReal,
  kComplex,
  kText,
  kSymbol,
  kTensor,
  kList,
};

class Encoder {
 public:
  Encoder() { bytes_.reserve(960); }
  Encoder(const StoreElements& store, std::string_view omission) : Encoder() {
    store_ = &store;
    omission_ = omission;
    put_raw(int64_t{0});
  }

  std::string take() { return std::move(bytes_); }

  template <typename T>
  void put_raw(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  // Zigzag LEB128.
  void put(int64_t number) {
    auto rest = (static_cast<uint64_t>(number) << 1) ^
                static_cast<uint64_t>(number >> 63);
    for (; rest >= 0x80; rest >>= 7) bytes_ += static_cast<char>(rest | 0x80);
    bytes_ += static_cast<char>(rest);
  }
  void put(std::monostate /*none*/) {}
  void put(bool flag) { put(static_cast<int64_t>(flag)); }
  void put(double number) { put_raw(number); }
  void put(std::complex<double> number) { put_raw(number); }
  void put(const ContentHash& hash) { put_raw(hash); }
  void put(std::string_view text) {
    put(std::ssize(text));
    bytes_ += text;
  }
  void put(const std::string& text) { put(std::string_view(text)); }
  void put(const Symbol& symbol) { put_all(symbol.kind, symbol.name); }
  static void put(NodeResult /*result*/) {
    throw InvalidCall("only a graph can refer to a node");
  }
  void put(const ChunkEntry& chunk) { put_all(chunk.hash, chunk.size); }
  void put(const Argument& argument) { put_all(argument.name, argument.value); }
  void put(const Selection& selection) {
    put_all(selection.axis, selection.positions, selection.indexed_by,
            selection.item);
  }
  void put(const TensorValue& tensor) {
    const std::string_view absent =
        tensor.absent.empty() ? omission_ : tensor.absent;
    put_all(static_cast<int64_t>(tensor.dtype), tensor.shape, tensor.strides,
            tensor.offset, static_cast<int64_t>(tensor.storage), tensor.device,
            tensor.region, absent);
    if (absent.empty()) put((*store_)(tensor));
  }
  void put(const ChunkList& hashes) {
    put(std::ssize(hashes));
    bytes_.append(reinterpret_cast<const char*>(hashes.data()),
                  hashes.size() * sizeof(ContentHash));
  }
  void put(const Value& value) {
    put(static_cast<int64_t>(value.content.index()));
    std::visit([this](const auto& content) { this->put(content); },
               value.content);
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(std::ssize(items));
    for (const T& item : items) put(item);
  }
  template <typename... Fields>
  void put_all(const Fields&... fields) {
    (put(fields), ...);
  }

 private:
  std::string bytes_;
  const StoreElements* store_ = nullptr;
  std::string_view omission_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}
  Decoder(std::string_view bytes, const AttachElements& attach)
      : rest_(bytes), attach_(&attach) {
    take(sizeof(int64_t));
  }

  bool is_at_end() const { return rest_.empty(); }

  template <typename T>
  void get_raw(T& value) {
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
  }

  int64_t integer() {
    uint64_t bits = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      bits |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return static_cast<int64_t>((bits >> 1) ^ -(bits & 1));
    }
    throw DamagedData("a number in a record is too long");
  }

  template <typename Enum>
  Enum choice(Enum last) {
    const int64_t number = integer();
    if (number < 0 || number > static_cast<int64_t>(last)) {
      throw DamagedData("a record holds the unknown code {}", number);
    }
    return static_cast<Enum>(number);
  }

  void get(int64_t& number) { number = integer(); }
  void get(bool& flag) { flag = integer() != 0; }
  void get(double& number) { get_raw(number); }
  void get(std::complex<double>& number) { get_raw(number); }
  void get(ContentHash& hash) { get_raw(hash); }
  void get(std::string& text) { text = take(integer()); }
  void get(Symbol& symbol) { get_all(symbol.kind, symbol.name); }
  void get(ChunkEntry& chunk) { get_all(chunk.hash, chunk.size); }
  void get(Argument& argument) { get_all(argument.name, argument.value); }
  void get(Selection& selection) {
    get_all(selection.axis, selection.positions, selection.indexed_by,
            selection.item);
  }
  void get(TensorValue& tensor) {
    const int64_t code = integer();
    const std::optional<DType> dtype = dtype_with_code(code);
    if (!dtype) throw DamagedData("a record holds the unknown code {}", code);
    tensor.dtype = *dtype;
    get_all(tensor.shape, tensor.strides, tensor.offset);
    tensor.storage = integer();
    get_all(tensor.device, tensor.region, tensor.absent);
    try {
      tensor.validate();
    } catch (const InvalidCall& error) {
      throw DamagedData("{}", error.what());
    }
    if (!tensor.absent.empty()) return;
    ChunkList chunks;
    get(chunks);
    (*attach_)(tensor, std::move(chunks));
  }
  void get(Value& value) {
    switch (choice(kList)) {
      case kNone:
        return;
      case kBool:
        return get(value.content.emplace<kBool>());
      case kInteger:
        return get(value.content.emplace<kInteger>());
      case kReal:
        return get(value.content.emplace<kReal>());
      case kComplex:
        return get(value.content.emplace<kComplex>());
      case kText:
        return get(value.content.emplace<kText>());
      case kSymbol:
        return get(value.content.emplace<kSymbol>());
      case kTensor:
        return get(value.content.emplace<kTensor>());
      case kList:
        if (++depth_ > Value::kMaxDepth + 1) {
          throw DamagedData("lists nest deeper than {}", Value::kMaxDepth);
        }
        get(value.content.emplace<kList>());
        --depth_;
    }
  }
  // Grows item by item, so a false count runs out of bytes, not of memory.
  template <typename T>
  void get(std::vector<T>& items) {
    const int64_t count = integer();
    items.reserve(std::clamp<int64_t>(count, 0, 8));
    for (int64_t i = 0; i < count; ++i) get(items.emplace_back());
  }
  template <typename... Fields>
  void get_all(Fields&... fields) {
    (get(fields), ...);
  }

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) throw DamagedData("a record ends too early");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
  const AttachElements* attach_ = nullptr;
  int depth_ = 0;
};

}  // namespace

std::string encode_stream(const StreamInfo& info) {
  Encoder encoder;
  encoder.put_all(info.process, info.rank.value_or(-1), info.first_kept,
                  info.keep_last, info.dropped.calls, info.dropped.work);
  return encoder.take();
}

StreamInfo decode_stream(std::string_view body) {
  StreamInfo info;
  int64_t rank = 0;
  Decoder decoder(body);
  decoder.get_all(info.process, rank, info.first_kept, info.keep_last);
  // Where the record does not say which dropped calls computed, all count.
  info.dropped.calls = info.first_kept;
  if (!decoder.is_at_end())
    decoder.get_all(info.dropped.calls, info.dropped.work);
  if (rank >= 0) info.rank = rank;
  if (info.first_kept < 0 || info.keep_last < 0 || info.dropped.calls < 0 ||
      info.dropped.calls > info.first_kept || !(info.dropped.work >= 0)) {
    throw DamagedData("a stream record holds an impossible count");
  }
  return info;
}

std::string encode_confirmation(const Confirmation& confirmation) {
  Encoder encoder;
  encoder.put_all(confirmation.end_call, confirmation.refuted);
  return encoder.take();
}

Confirmation decode_confirmation(std::string_view body) {
  Confirmation confirmation;
  Decoder(body).get_all(confirmation.end_call, confirmation.refuted);
  return confirmation;
}

std::string encode_chunks(const std::vector<ChunkEntry>& chunks) {
  Encoder encoder;
  encoder.put(chunks);
  return encoder.take();
}

std::vector<ChunkEntry> decode_chunks(std::string_view body) {
  std::vector<ChunkEntry> chunks;
  Decoder(body).get(chunks);
  return chunks;
}

std::string encode_begin(const Call& call, const StoreElements& store,
                         std::string_view omission) {
  Encoder encoder(store, omission);
  const Site& site = call.origin.site;
  encoder.put_all(call.op, static_cast<int64_t>(call.role), call.remark,
                  static_cast<int64_t>(call.numerics.bits), call.origin.thread,
                  call.origin.step, site.file, site.line, site.code,
                  site.module, site.backward, call.written, call.arguments);
  if (const std::optional<Invocation>& how = call.invocation) {
    encoder.put_all(how->module, how->positional, how->signature, how->tuples,
                    how->takes_numpy, how->receiver, how->turn);
  }
  return encoder.take();
}

void decode_begin(std::string_view body, const AttachElements& attach,
                  Call& call) {
  Decoder decoder(body, attach);
  decoder.get(call.op);
  call.role = decoder.choice(Role::kOpaque);
  decoder.get(call.remark);
  call.numerics.bits = static_cast<uint32_t>(decoder.integer());
  Site& site = call.origin.site;
  decoder.get_all(call.origin.thread, call.origin.step, site.file, site.line,
                  site.code, site.module, site.backward, call.written,
                  call.arguments);
  if (decoder.is_at_end()) return;
  Invocation& how = call.invocation.emplace();
  decoder.get_all(how.module, how.positional, how.signature, how.tuples,
                  how.takes_numpy, how.receiver, how.turn);
}

std::string encode_end(const Outcome& outcome, int64_t duration_ns,
                       const std::optional<std::string>& exception,
                       const StoreElements& store, std::string_view omission) {
  Encoder encoder(store, omission);
  encoder.put_all(duration_ns, exception.has_value());
  if (exception) {
    encoder.put(*exception);
  } else {
    encoder.put_all(outcome.results, outcome.writes);
  }
  return encoder.take();
}

std::string encode_observations(const Observations& observed) {
  if (observed.race.empty() && observed.faults.empty() &&
      observed.numerics.bits == 0 && !observed.is_concurrent)
    return {};
  Encoder encoder;
  encoder.put_all(observed.race, observed.faults,
                  static_cast<int64_t>(observed.numerics.bits),
                  observed.is_concurrent);
  return encoder.take();
}

void decode_end(std::string_view body, const AttachElements& attach,
                Call& call) {
  Decoder decoder(body, attach);
  bool threw = false;
  decoder.get_all(call.duration_ns, threw);
  call.state = threw ? CallState::kThrew : CallState::kReturned;
  if (threw) {
    decoder.get(call.remark);
  } else {
    decoder.get_all(call.outcome.results, call.outcome.writes);
  }
  if (decoder.is_at_end()) return;
  std::string race;
  decoder.get_all(race, call.outcome.faults);
  call.numerics.bits |= static_cast<uint32_t>(decoder.integer());
  decoder.get(call.outcome.is_concurrent);
  if (!race.empty() && !threw) withdraw_elements(call, std::move(race));
}

void withdraw_elements(Call& call, std::string why) {
  const auto withdraw = [](TensorValue& tensor) {
    tensor.absent = "it may have changed during the call";
    tensor.fetch = nullptr;
    tensor.digest = 0;
  };
  for_each_tensor(call.arguments, withdraw);
  for_each_outcome_tensor(call.outcome, withdraw);
  call.role = Role::kOpaque;
  call.remark = std::move(why);
}

std::string encode_boundary(const Boundary& boundary,
                            const StoreElements& store) {
  Encoder encoder(store, "");
  encoder.put_all(static_cast<int64_t>(boundary.kind), boundary.module_call,
                  boundary.module, boundary.thread, boundary.tensors);
  return encoder.take();
}

Boundary decode_boundary(std::string_view body, const AttachElements& attach) {
  Boundary boundary;
  Decoder decoder(body, attach);
  boundary.kind = decoder.choice(Boundary::Kind::kGradients);
  decoder.get_all(boundary.module_call, boundary.module, boundary.thread,
                  boundary.tensors);
  boundary.next_call = call_number(body);
  return boundary;
}

void set_call_number(std::string& body, int64_t number) {
  std::memcpy(body.data(), &number, sizeof number);
}

int64_t call_number(std::string_view body) {
  int64_t number = 0;
  Decoder(body).get_raw(number);
  if (number < 0 || number > int64_t{1} << 56) {
    throw DamagedData("a call has the number {}", number);
  }
  return number;
}

}  // namespace optape
