// A dump's record and tensor files as a call.

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/python_text.h"
#include "core/stored_call.h"
#include "core/text.h"
#include "formats/archive.h"
#include "formats/torch_file.h"
#include "tools/dumps/record.h"

namespace optape {
namespace {

const Json& member(const Json& parent, const std::string& key) {
  static const Json empty = Json::object();
  const auto found = parent.find(key);
  return found == parent.end() || found->is_null() ? empty : *found;
}

Path tensor_file(const Path& folder, const std::string& stem) {
  for (const char* suffix : {".pt", ".safetensors"}) {
    Path path = folder / (stem + suffix);
    std::error_code error;
    if (exists(symlink_status(path, error))) return path;
  }
  return {};
}

// safetensors keeps no layout, and the record does.
void restore_layout(const Json& details, TensorValue& tensor) {
  const Shape strides = details.value("stride", Shape());
  const auto is_possible = [](int64_t step) {
    return step >= 0 && step >> 40 == 0;
  };
  if (strides.size() != tensor.shape.size() ||
      !std::ranges::all_of(strides, is_possible))
    return;
  // Only our own records say where a view starts, and so which ones overlap.
  if (!details.contains("storage") && std::ranges::count(strides, 0) > 0)
    return;
  tensor.strides = strides;
  tensor.offset = std::max(int64_t{0}, details.value("offset", int64_t{0}));
  tensor.storage = details.value("storage", uint64_t{0});
}

class Decoder {
 public:
  explicit Decoder(const DumpRecord& record) : record_(record) {}

  // Throws unless the file has all `promised` tensors.
  void open(const std::string& stem, const Json& promised) {
    const Path path = tensor_file(record_.folder, stem);
    tensors_.clear();
    if (!path.empty()) {
      if (!is_regular_file(symlink_status(path)))
        throw Error("{} is not a plain file", path.string());
      Cursor cursor(path);
      const bool is_torch = path.extension() == ".pt";
      tensors_ = is_torch ? read_torch_file(cursor) : read_safetensors(cursor);
      for (auto& [key, value] : tensors_) {
        const Json& details =
            member(member(record_.json, "tensor_details"), key);
        auto& tensor = std::get<TensorValue>(value.content);
        if (!is_torch) restore_layout(details, tensor);
        tensor.device = details.value("device", "cpu");
      }
    }
    for (const Json& key : promised) tensor(key.get<std::string>(), stem);
  }

  // The values whose keys start so, by the rest of the key.
  Arguments values(const Json& metadata, const std::string& prefix) {
    Arguments found;
    Words nested;
    for (const auto& item : metadata.items()) {
      if (!item.key().starts_with(prefix)) continue;
      const std::string name = item.key().substr(prefix.size());
      found.push_back({name, decode(item.value(), item.key(), 0)});
      nested.push_back(name + "__");
    }
    for (const Argument& top : with_prefix(tensors_, prefix)) {
      const auto holds = [&](const std::string& parent) {
        return top.name.starts_with(parent);
      };
      if (std::ranges::none_of(nested, holds) &&
          !placed_.contains(prefix + top.name))
        found.push_back(top);
    }
    return found;
  }

  const Words& tuples() const { return tuples_; }

 private:
  const Value& tensor(const std::string& key,
                      const std::string& stem = "tensor") const {
    const Value* found = find_argument(tensors_, key);
    if (found == nullptr)
      throw Error("{}: no {} file holds '{}'", record_.folder.string(), stem,
                  key);
    return *found;
  }

  Value decode(const Json& json, const std::string& path, int depth) {
    if (json.is_null()) return {};
    if (json.is_boolean()) return {json.get<bool>()};
    if (json.is_number_integer()) return {json.get<int64_t>()};
    if (json.is_number()) return {json.get<double>()};
    if (json.is_string()) return {json.get<std::string>()};
    const std::string type = json.is_object() ? json.value("type", "") : "list";
    Value unknown{Symbol{"object", type}};
    if (!json.is_object() || depth >= Value::kMaxDepth / 2) return unknown;
    if (json.contains("tensor_key"))
      return tensor(
          *placed_.insert(json["tensor_key"].get<std::string>()).first);
    if (type == "enum") return {Symbol{"enum", json.value("name", "")}};
    if (type == "device") return {Symbol{"device", json.value("repr", "")}};
    if (json.contains("symbol"))
      return {Symbol{type, json["symbol"].get<std::string>()}};
    if (type == "complex" && json.contains("parts"))
      return {std::complex(
          elements_of(decode(json["parts"].at(0), path, depth + 1)).at(0),
          elements_of(decode(json["parts"].at(1), path, depth + 1)).at(0))};
    if (type == "float")
      return {parse_real(json.value("value", "")).value_or(0)};
    if (type != "list" && type != "dict") tuples_.push_back(path);
    if (json.contains("items") && !json.value("truncated", false))
      return decode_items(json["items"], type == "dict", path, depth + 1);
    if (!member(json, "value").is_string()) return unknown;
    return parse_python_literal(json["value"].get<std::string>())
        .value_or(unknown);
  }

  Value decode_items(const Json& items, bool is_dict, const std::string& path,
                     int depth) {
    List list;
    for (const Json& item : items) {
      const std::string place = fmt::format("{}[{}]", path, list.size());
      list.push_back(
          is_dict ? Value{List{decode(item.at("key"), place + "[0]", depth),
                               decode(item.at("value"), place + "[1]", depth)}}
                  : decode(item, place, depth));
    }
    if (is_dict) list.push_back(dict_mark());
    return {std::move(list)};
  }

  const DumpRecord& record_;
  Arguments tensors_;
  std::set<std::string> placed_;  // The tensors that the metadata has named.
  Words tuples_;
};

List in_order(const Arguments& numbered) {
  List list;
  for (const auto& [name, value] : numbered) {
    const int64_t place = parse_integer(name).value_or(-1);
    if (place < 0 || place > 4096)
      throw Error("'{}' is no place in a list", name);
    list.resize(std::max<size_t>(list.size(), place + 1));
    list[place] = value;
  }
  return list;
}

void read_arguments(const DumpRecord& record, Decoder& decoder, Call& call) {
  const Json& metadata = member(record.json, "input_metadata");
  decoder.open("inputs",
               member(member(record.json, "tensor_info"), "input_tensor_keys"));
  Invocation& how = *call.invocation;
  const List positional = in_order(decoder.values(metadata, "arg_"));
  const size_t first = record.has_receiver() ? 1 : 0;
  std::vector<PythonParameter> parameters =
      parse_python_signature(how.signature);
  if (first == 1 && !parameters.empty() && parameters[0].name == "self")
    parameters.erase(parameters.begin());
  Words keys;
  for (size_t i = first; i < positional.size(); ++i) {
    const size_t place = i - first;
    const bool is_named =
        place < parameters.size() && parameters[place].is_positional;
    call.arguments.push_back(
        {is_named ? parameters[place].name : std::to_string(place),
         positional[i]});
    keys.push_back(fmt::format("arg_{}", i));
    ++how.positional;
  }
  for (Argument& keyword : decoder.values(metadata, "kwarg_")) {
    keys.push_back("kwarg_" + keyword.name);
    call.arguments.push_back(std::move(keyword));
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    Argument& argument = call.arguments[i];
    if (is_context(argument) ||
        find_argument(call.arguments, argument.name) != &argument.value)
      throw Error("{}: '{}' cannot be the name of an argument",
                  record.folder.string(), argument.name);
    for (const std::string& path : decoder.tuples()) {
      if (split_once(path, '[').first == keys[i])
        how.tuples.push_back(argument.name + path.substr(keys[i].size()));
    }
    auto* tensor = argument.value.get_if<TensorValue>();
    if (tensor != nullptr &&
        argument.name.find("workspace") != std::string::npos)
      *tensor = TensorValue::without_elements(tensor->dtype, tensor->shape);
  }
}

void read_results(const DumpRecord& record, Decoder& decoder, Call& call) {
  decoder.open("outputs", member(member(record.json, "tensor_info"),
                                 "output_tensor_keys"));
  const Arguments all =
      decoder.values(member(record.json, "output_metadata"), "result");
  if (const Value* only = find_argument(all, "")) {
    call.outcome.results = {*only};
  } else if (const Arguments listed = with_prefix(all, "__"); !listed.empty()) {
    call.outcome.results = {{in_order(listed)}};
  } else {
    call.outcome.results = in_order(with_prefix(all, "_"));
  }
  call.outcome.lacks_writes = true;
}

// What `optape export` adds, and other readers pass over.
void read_extension(const Json& own, Decoder& decoder, Call& call) {
  decoder.open("optape", Json::array());
  std::ranges::move(decoder.values(member(own, "context"), "context_"),
                    std::back_inserter(call.arguments));
  if (own.contains("writes")) {
    call.outcome.writes = decoder.values(own["writes"], "write_");
    call.outcome.lacks_writes = false;
  }
  call.written = own.value("written", Words());
  call.numerics = Numerics::parse(own.value("numerics", Words()));
  call.role = find_role(own.value("role", "")).value_or(Role::kCompute);
  call.remark = own.value("remark", call.remark);
  call.origin.site = parse_site(dump(member(own, "origin")));
  call.duration_ns = own.value("duration_ns", int64_t{0});
  call.invocation->takes_numpy = own.value("numpy", false);
  if (own.value("threw", false)) call.state = CallState::kThrew;
  if (own.contains("operator")) {
    call.op = own["operator"].get<std::string>();
    call.invocation.reset();
  }
}

Call decode_call(const DumpRecord& record) {
  Call call;
  std::string name = record.text("function_name");
  if (record.json.contains("self_id") && !record.has_receiver())
    name = name.substr(name.rfind('.') + 1);
  call.op = record.text("module") + "." + name;
  call.invocation = {record.text("module"), 0,
                     record.text("function_signature")};
  call.origin.process = record.json.value("process_id", int64_t{0});
  const std::string status = record.text("execution_status");
  if (status == "graph_capture_pending_flush") {
    call.role = Role::kOpaque;
    call.remark =
        "it was captured in a CUDA graph, and no snapshot was flushed";
    return call;
  }
  Decoder decoder(record);
  read_arguments(record, decoder, call);
  if (status == "completed" || record.has_unannounced_outputs()) {
    read_results(record, decoder, call);
  } else {
    call.state = CallState::kUnfinished;
    call.remark = status == "exception"
                      ? "it raised " + record.text("exception")
                      : "the call never returned: it crashed, hung or threw";
  }
  const Value* in_place = find_argument(call.arguments, "inplace");
  if (record.json.value("graph_capture", false) && in_place != nullptr &&
      to_string(*in_place) == "True") {
    call.role = Role::kOpaque;
    call.remark = "a graph snapshot has its input as the call left it";
  }
  if (record.json.contains("optape"))
    read_extension(record.json["optape"], decoder, call);
  read_stored_fields(call);
  return call;
}

}  // namespace

bool DumpRecord::has_receiver() const {
  const Json& first = member(member(json, "input_metadata"), "arg_0");
  return json.contains("self_id") && first.is_object() &&
         first.contains("repr");
}

bool DumpRecord::has_unannounced_outputs() const {
  return text("execution_status") == "inputs_saved" &&
         !tensor_file(folder, "outputs").empty();
}

std::vector<Path> DumpRecord::tensor_files() const {
  std::vector<Path> files;
  for (const char* stem : {"inputs", "outputs", "optape"}) {
    if (Path file = tensor_file(folder, stem); !file.empty())
      files.push_back(std::move(file));
  }
  return files;
}

Call DumpRecord::call() const {
  if (json.is_null()) throw Error("{}", damage);
  try {
    return decode_call(*this);
  } catch (const Json::exception& error) {
    throw Error("{} is malformed: {}", metadata_file().string(), error.what());
  }
}

}  // namespace optape
