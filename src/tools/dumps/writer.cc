#include "tools/dumps/writer.h"

#include <fmt/chrono.h>

#include <cmath>

#include "core/error.h"
#include "core/installation.h"
#include "core/stored_call.h"
#include "core/text.h"
#include "formats/archive.h"
#include "tape/hash.h"
#include "tools/dumps/dump_source.h"
#include "tools/dumps/record.h"

namespace optape {
namespace {

// Stands in for Python's bare NaN and Infinity until the line is written.
constexpr std::string_view kBare = "\x01optape bare\x01";

// The values of one tensor file, in FlashInfer's encoding: it keeps the tensors
// within lists.
class Encoder {
 public:
  explicit Encoder(Json& details) : details_(details) {}

  // `name` and `tuples` are as an invocation has them.
  void add(const std::string& key, const Value& value,
           const std::string& name = {}, const Words& tuples = {}) {
    Json json = encode(key, value, name, tuples);
    if (value.get_if<TensorValue>() == nullptr) metadata[key] = std::move(json);
  }

  void describe(const std::string& side, Json& info) const {
    info[side + "_tensor_keys"] = Json::array();
    for (const Argument& tensor : tensors)
      info[side + "_tensor_keys"].push_back(tensor.name);
    add_size(side, bytes, info);
  }

  static void add_size(const std::string& side, int64_t size, Json& info) {
    info[side + "_size_bytes"] = size;
    info[side + "_size_mb"] = static_cast<double>(size) / (1 << 20);
  }

  void save(const Path& path) const {
    if (!tensors.empty()) write_safetensors(tensors, path);
  }

  Json metadata = Json::object();
  Arguments tensors;
  int64_t bytes = 0;

 private:
  static Json real(double number) {
    if (std::isfinite(number)) return number;
    return fmt::format("{0}{1}{0}", kBare,
                       std::isnan(number) ? "NaN"
                       : number > 0       ? "Infinity"
                                          : "-Infinity");
  }

  static Json symbol(const Symbol& value) {
    if (value.kind == "dtype")
      return {{"type", "torch.dtype"}, {"value", "torch." + value.name}};
    if (value.kind == "enum")
      return {{"type", "enum"}, {"name", value.name}, {"value", nullptr}};
    if (value.kind == "object")
      return {{"type", value.name}, {"repr", "<" + value.name + ">"}};
    return {{"type", value.kind}, {"repr", value.name}, {"symbol", value.name}};
  }

  Json tensor(const std::string& key, const TensorValue& value) {
    if (!value.absent.empty() && value.absent != TensorValue::kUnneeded)
      throw Unsupported("a tensor has no data: {}", value.absent);
    const Tensor data =
        value.absent.empty()
            ? value.data
            : Array::zeros(ArrayType::of(value.dtype, value.shape)).tensor();
    tensors.push_back({key, {TensorValue::of(data)}});
    bytes += data.byte_count();
    Json json = {
        {"shape", value.shape},
        {"dtype", fmt::format("torch.{}", info(value.dtype).long_name)},
        {"stride", value.strides},
        {"device", value.device}};
    details_[key] = json;
    details_[key].update(
        {{"offset", value.offset}, {"storage", value.storage}});
    json.update({{"type", "torch.Tensor"}, {"tensor_key", key}});
    return json;
  }

  Json list(const std::string& key, const List& items, const std::string& name,
            const Words& tuples) {
    const bool is_dict =
        !items.empty() && to_json(items.back()) == to_json(dict_mark());
    Json encoded = Json::array();
    for (size_t i = 0; i + (is_dict ? 1 : 0) < items.size(); ++i) {
      const std::string place = fmt::format("{}[{}]", name, i);
      const List* pair = items[i].get_if<List>();
      if (is_dict && (pair == nullptr || pair->size() != 2))
        throw Unsupported("a malformed dict");
      encoded.push_back(
          is_dict
              ? Json{{"key", encode(fmt::format("{}__key_{}", key, i),
                                    pair->at(0), place + "[0]", tuples)},
                     {"value", encode(fmt::format("{}__value_{}", key, i),
                                      pair->at(1), place + "[1]", tuples)}}
              : encode(fmt::format("{}__{}", key, i), items[i], place, tuples));
    }
    return {{"type", is_dict                  ? "dict"
                     : contains(tuples, name) ? "tuple"
                                              : "list"},
            {"length", encoded.size()},
            {"items", encoded},
            {"truncated", false}};
  }

  Json encode(const std::string& key, const Value& value,
              const std::string& name, const Words& tuples) {
    if (const auto* number = value.get_if<double>()) return real(*number);
    if (const auto* number = value.get_if<std::complex<double>>())
      return {{"type", "complex"},
              {"repr", to_string(value)},
              {"parts", {real(number->real()), real(number->imag())}}};
    if (const auto* named = value.get_if<Symbol>()) return symbol(*named);
    if (const auto* elements = value.get_if<TensorValue>())
      return tensor(key, *elements);
    if (const auto* items = value.get_if<List>())
      return list(key, *items, name, tuples);
    return to_json(value);
  }

  Json& details_;
};

std::string line_of(const Json& record) {
  const std::string quoted = dump(std::string(kBare));
  const std::string mark = quoted.substr(1, quoted.size() - 2);
  std::string line = dump(record);
  for (const std::string word : {"NaN", "Infinity", "-Infinity"})
    line = replace_all(line, fmt::format("\"{0}{1}{0}\"", mark, word), word);
  return line + "\n";
}

std::string file_name_part(std::string name) {
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.')
      letter = '_';
  }
  return name.substr(0, 150);
}

uint64_t digest_of(const Arguments& arguments) {
  uint64_t digest = 0;
  for (const Argument& argument : arguments) {
    if (is_context(argument)) continue;
    for (const auto& [name, value] : leaves_of(argument)) {
      digest = checksum(bytes_of(name + to_string(value)), digest);
      if (const Tensor data = elements_of(value); data.defined()) {
        const Tensor dense = data.contiguous();
        digest = checksum(
            {dense.data(), static_cast<size_t>(dense.byte_count())}, digest);
      }
    }
  }
  return digest;
}

// An operator is written as the function of torch.ops that it is.
std::pair<std::string, std::string> module_and_name(const Call& call) {
  if (call.invocation) return {call.invocation->module, call.function_name()};
  const Words parts = split(call.op, '.');
  return parts.size() < 2
             ? std::pair<std::string, std::string>{"optape", call.op}
             : std::pair{"torch.ops." + parts[0], parts[1]};
}

void encode_arguments(const Call& call, Encoder& inputs, Encoder& extra) {
  const Invocation how = call.invocation.value_or(Invocation());
  const int64_t first = how.receiver != 0 ? 1 : 0;
  if (first == 1)
    inputs.add("arg_0",
               {Symbol{"object", split_once(call.function_name(), '.').first}});
  for (int64_t i = 0; i < std::ssize(call.arguments); ++i) {
    const auto& [name, value] = call.arguments[i];
    if (!is_context(call.arguments[i])) {
      inputs.add(i < how.positional ? fmt::format("arg_{}", first + i)
                                    : "kwarg_" + name,
                 value, name, how.tuples);
    } else if (!name.starts_with("__init__.") && !name.starts_with("plan.")) {
      extra.add("context_" + name, value);
    }
  }
}

Json extension_of(const Call& call, const std::string& copy_of) {
  Json own = {{"role", name_of(call.role)},
              {"remark", call.remark},
              {"threw", call.state == CallState::kThrew},
              {"written", call.written},
              {"numerics", call.numerics.names()},
              {"origin", to_json(call.origin)},
              {"duration_ns", call.duration_ns},
              {"numpy", call.invocation && call.invocation->takes_numpy}};
  if (!copy_of.empty()) own["copy_of"] = copy_of;
  if (!call.invocation) own["operator"] = call.op;
  return own;
}

}  // namespace

DumpWriter::DumpWriter(Path root, Path final_root)
    : root_(std::move(root)),
      final_root_(std::move(final_root)),
      time_(std::chrono::system_clock::now()) {
  create_private_folder(root_);
}

// Readers sort by these, so no two are equal.
std::string DumpWriter::next_stamp() {
  using std::chrono::milliseconds;
  time_ += milliseconds(1);
  return fmt::format(
      "{:%Y%m%d_%H%M%S}_{:03}",
      fmt::localtime(std::chrono::system_clock::to_time_t(time_)),
      std::chrono::duration_cast<milliseconds>(time_.time_since_epoch())
              .count() %
          1000);
}

void DumpWriter::write(const Call& call, const std::string& copy_of) {
  if (call.invocation && call.invocation->receiver != 0) restate_context(call);
  write_folder(as_stored(call), copy_of);
}

// The constructor may have been dropped, and a plan's pages renumbered.
void DumpWriter::restate_context(const Call& call) {
  const Invocation& how = *call.invocation;
  for (const std::string role : {"__init__", "plan"}) {
    uint64_t& written = digests_[{call.origin.process, how.receiver, role}];
    if (context_role(call.op) == role) written = digest_of(call.arguments);
    Call earlier;
    earlier.arguments = with_prefix(call.arguments, role + ".");
    const Value* self = find_argument(earlier.arguments, "self");
    const List about = self != nullptr && self->get_if<List>() != nullptr
                           ? *self->get_if<List>()
                           : List();
    if (about.size() != 3 || about[0].get_if<std::string>() == nullptr ||
        about[1].get_if<int64_t>() == nullptr)
      continue;
    std::erase_if(earlier.arguments, [](const Argument& argument) {
      return argument.name == "self";
    });
    if (std::exchange(written, digest_of(earlier.arguments)) == written)
      continue;
    earlier.op = *about[0].get_if<std::string>();
    const size_t method = earlier.op.rfind('.');
    earlier.invocation = {
        .module = earlier.op.substr(0, earlier.op.rfind('.', method - 1)),
        .positional = *about[1].get_if<int64_t>(),
        .receiver = how.receiver};
    Words names = {"self"};
    for (const Argument& argument : earlier.arguments)
      names.push_back(parse_integer(argument.name) ? "*args" : argument.name);
    earlier.invocation->signature = "(" + join(names, ", ") + ")";
    for (const Argument& tuple : leaves_of({"", about[2]}))
      earlier.invocation->tuples.push_back(
          replace_all(to_string(tuple.value), "'", ""));
    earlier.role = Role::kAllocation;
    earlier.origin = call.origin;
    earlier.outcome.results = {Value()};
    write_folder(earlier, "");
  }
}

void DumpWriter::write_folder(const Call& call, const std::string& copy_of) {
  Json details = Json::object();
  Encoder inputs(details);
  Encoder outputs(details);
  Encoder extra(details);
  encode_arguments(call, inputs, extra);
  Json own = extension_of(call, copy_of);
  own["context"] = std::exchange(extra.metadata, Json::object());
  const List& results = call.outcome.results;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.add(results.size() == 1 ? "result" : fmt::format("result_{}", i),
                results[i]);
  for (const auto& [name, value] : call.outcome.writes)
    extra.add("write_" + name, value);
  if (!call.outcome.lacks_writes) own["writes"] = extra.metadata;

  const auto [module, name] = module_and_name(call);
  const int64_t sequence = ++sequences_[{call.origin.process, name}];
  const ScratchFolder scratch(root_);
  const Path draft = scratch.path() / "call";
  create_private_folder(draft);
  inputs.save(draft / "inputs.safetensors");
  outputs.save(draft / "outputs.safetensors");
  extra.save(draft / "optape.safetensors");
  const std::string stamp = next_stamp();
  const Path folder =
      root_ / fmt::format("{}_pid{}_{}_call{:04}", stamp, call.origin.process,
                          file_name_part(name), sequence);
  Json record = {
      {"function_name", name},
      {"module", module},
      {"call_sequence", sequence},
      {"timestamp", stamp},
      {"process_id", call.origin.process},
      {"input_metadata", inputs.metadata},
      {"output_metadata", outputs.metadata},
      {"tensor_details", details},
      {"tensor_format", "safetensors"},
      {"function_signature", call.invocation ? call.invocation->signature : ""},
      {"versions", {{"optape", version()}}},
      {"execution_status",
       call.state == CallState::kReturned ? "completed" : "inputs_saved"},
      {"dump_dir", (final_root_ / folder.filename()).string()},
      {"optape", own}};
  inputs.describe("input", record["tensor_info"]);
  outputs.describe("output", record["tensor_info"]);
  Encoder::add_size("total", inputs.bytes + outputs.bytes,
                    record["tensor_info"]);
  if (call.invocation && call.invocation->receiver != 0)
    record["self_id"] = call.invocation->receiver;
  const std::string line = line_of(record);
  File(draft / kDumpMetadata, File::Mode::kCreate).write(0, line);
  rename(draft, folder);
  write_file(root_ / kDumpSession, std::array{bytes_of(line)}, true);
}

}  // namespace optape
