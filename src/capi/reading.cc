#include <nlohmann/json.hpp>

#include "capi/recorder/boundary.h"
#include "core/call_json.h"
#include "core/error.h"
#include "core/stored_call.h"
#include "optape/optape.h"
#include "sources/source.h"

using namespace optape;

struct optape_source {
  std::shared_ptr<const Source> source;
};

struct optape_call {
  std::shared_ptr<const Source> source;  // The tensors are fetched from it.
  Call call;
  std::string description;
  std::vector<TensorValue*> tensors;
};

optape_source* optape_source_open(const char* path) {
  return guarded<optape_source*>(nullptr, [&] {
    return new optape_source{open_source(std::filesystem::absolute(path))};
  });
}

int64_t optape_source_size(const optape_source* source) {
  return source->source->size();
}

int64_t optape_source_find(const optape_source* source, const char* id) {
  return guarded<int64_t>(OPTAPE_ERROR, [&] {
    const std::optional<int64_t> index = source->source->find(id);
    if (!index) throw Error("there is no call '{}'", id);
    return *index;
  });
}

void optape_source_free(optape_source* source) { delete source; }

optape_call* optape_source_call(const optape_source* source, int64_t index) {
  return guarded<optape_call*>(nullptr, [&] {
    if (index < 0 || index >= source->source->size()) {
      throw Error("there is no call at index {}", index);
    }
    auto result = std::make_unique<optape_call>();
    result->source = source->source;
    result->call = as_stored(source->source->call(index));
    result->description = dump(to_json(result->call));
    result->tensors = buffered_tensors(result->call.arguments);
    for (TensorValue* tensor : buffered_tensors(result->call.outcome)) {
      result->tensors.push_back(tensor);
    }
    return result.release();
  });
}

const char* optape_call_describe(const optape_call* call) {
  return call->description.c_str();
}

int optape_call_read(const optape_call* call, int64_t buffer, void* target,
                     int64_t size) {
  return guarded<int>(OPTAPE_ERROR, [&] {
    if (buffer < 0 || buffer >= std::ssize(call->tensors)) {
      throw Error("call {} has no buffer {}", call->call.id, buffer);
    }
    const TensorValue& tensor = *call->tensors[buffer];
    const Tensor elements = tensor.fetch ? tensor.fetch() : tensor.data;
    if (elements.byte_count() != size) {
      throw Error("buffer {} of call {} has {} bytes, not {}", buffer,
                  call->call.id, elements.byte_count(), size);
    }
    elements.read(0, elements.numel(), elements.dtype(), target);
    return OPTAPE_OK;
  });
}

void optape_call_free(optape_call* call) { delete call; }
