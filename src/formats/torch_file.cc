// A zip with FOLDER/data.pkl, and the storages that it names as
// FOLDER/data/KEY.

#include "formats/torch_file.h"

#include <algorithm>
#include <span>

#include "core/limits.h"
#include "core/text.h"
#include "formats/archive.h"
#include "formats/pickle.h"
#include "formats/zip.h"

namespace optape {
namespace {

using NodeKind = PickleNode::Kind;

// The type that a global names, as a dtype or as a class of storage.
std::optional<DType> dtype_named(const std::string& global) {
  static const std::map<std::string, std::string_view> storages = {
      {"Double", "f64"},    {"Float", "f32"},        {"Half", "f16"},
      {"BFloat16", "bf16"}, {"Long", "i64"},         {"Int", "i32"},
      {"Short", "i16"},     {"Char", "i8"},          {"Byte", "u8"},
      {"Bool", "bool"},     {"ComplexFloat", "c64"}, {"ComplexDouble", "c128"}};
  if (!global.starts_with("torch.")) return std::nullopt;
  const std::string name = global.substr(6);
  if (name.starts_with("bits")) return DType::kOpaque;
  const auto found = storages.find(replace_all(name, "Storage", ""));
  return find_dtype(found != storages.end() ? found->second : name);
}

bool is_part_of_tensors(const std::string& global) {
  return dtype_named(global) || global.starts_with("torch._utils._rebuild_") ||
         contains(
             {"collections.OrderedDict", "torch._tensor._rebuild_from_type_v2",
              "torch.storage.UntypedStorage", "torch.serialization._get_layout",
              "torch.Size", "torch.Tensor", "torch.device",
              "torch.nn.parameter.Parameter"},
             global);
}

const PickleNode& item(const PickleNode& node, size_t index, NodeKind kind) {
  if (index >= node.items.size() || node.items[index]->kind != kind)
    throw Error("a tensor is not described as torch.save does it");
  return *node.items[index];
}

Shape integers_of(const PickleNode& list) {
  if (std::ssize(list.items) > kMostAxes)
    throw Error("a tensor has {} axes", list.items.size());
  Shape numbers;
  for (size_t i = 0; i < list.items.size(); ++i)
    numbers.push_back(item(list, i, NodeKind::kInteger).integer);
  return numbers;
}

void require_within(const TensorValue& tensor, int64_t stored) {
  tensor.validate();
  const int64_t count = element_count(tensor.shape);
  double last = static_cast<double>(tensor.offset);
  for (size_t i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.strides[i] < 0) throw Error("a tensor has a negative stride");
    last += static_cast<double>(tensor.shape[i] - 1) *
            static_cast<double>(tensor.strides[i]);
  }
  if (tensor.offset < 0 || (count > 0 && last >= static_cast<double>(stored))) {
    throw Error(
        "a tensor of shape {} reaches beyond the {} elements of its storage",
        to_string(tensor.shape), stored);
  }
  // A few bytes could otherwise ask for any amount of memory.
  if (count > std::max(stored, int64_t{1} << 27))
    throw Error("a tensor of shape {} repeats its {} elements too often",
                to_string(tensor.shape), stored);
}

// PyTorch stores a lazily negated or conjugated tensor as it was before.
Tensor with_flag(const Tensor& stored, const std::string& flag) {
  Tensor tensor = stored.clone();
  if (flag == "conj" && !is_complex(tensor.dtype())) return tensor;
  const Tensor part =
      flag == "conj" ? tensor.as_real().select(-1, 1) : tensor.as_real();
  const Tensor negated = part.to(DType::kF64).clone();
  for (double& value : std::span(negated.data<double>(), negated.numel()))
    value = -value;
  part.copy_from(negated);
  return tensor;
}

class Reader {
 public:
  explicit Reader(Cursor& cursor)
      : path_(cursor.path()), members_(read_zip_index(cursor)) {
    if (!members_.empty())
      folder_ = split_once(members_.begin()->first, '/').first + "/";
    const auto text_of = [&](const std::string& name) {
      if (member(name).size > kLongestHeader)
        throw Error("its {} is larger than {}", name,
                    format_byte_size(kLongestHeader));
      const Tensor bytes = member(name).read(cursor);
      return std::string(bytes.data<char>(), bytes.numel());
    };
    if (members_.contains(folder_ + "byteorder") &&
        text_of("byteorder") != "little")
      throw Error("its numbers are big-endian");
    const std::string bytes = text_of("data.pkl");
    visits_left_ = 4 * std::ssize(bytes);
    collect("", Pickle(bytes, is_part_of_tensors).root(), 0);
  }

  Arguments tensors;

 private:
  const ZipMember& member(const std::string& name) const {
    const auto found = members_.find(folder_ + name);
    if (found == members_.end())
      throw Error("it has no member {}{}", folder_, name);
    return found->second;
  }

  void collect(const std::string& name, const PickleNode& node, int depth) {
    if (depth > Value::kMaxDepth || --visits_left_ < 0)
      throw Error("its containers nest without end");
    if (std::ssize(name) > kLongestTensorName ||
        std::ssize(tensors) > kMostTensorsInFile)
      throw Error(
          "it has more than {} tensors, or a name of more than {} bytes",
          kMostTensorsInFile, kLongestTensorName);
    const auto within = [&](const PickleNode& key) {
      return (name.empty() ? "" : name + ".") +
             (key.kind == NodeKind::kText
                  ? key.text.substr(0, kLongestTensorName + 1)
                  : std::to_string(key.integer));
    };
    for (size_t i = 0; node.kind == NodeKind::kList && i < node.items.size();
         ++i)
      collect(within({NodeKind::kInteger, static_cast<int64_t>(i)}),
              *node.items[i], depth + 1);
    for (size_t i = 1; node.kind == NodeKind::kDict && i < node.items.size();
         i += 2)
      collect(within(*node.items[i - 1]), *node.items[i], depth + 1);
    if (node.kind != NodeKind::kCall) return;
    if (node.text.starts_with("torch._utils._rebuild_parameter")) {
      collect(name, item(node, 0, NodeKind::kCall), depth + 1);
    } else if (node.text.ends_with("_from_type_v2")) {
      collect(name,
              {NodeKind::kCall, 0, item(node, 0, NodeKind::kGlobal).text,
               item(node, 2, NodeKind::kList).items},
              depth + 1);
    } else if (node.text.starts_with("torch._utils.")) {
      tensors.push_back({name, {tensor_of(node)}});
    }
  }

  TensorValue tensor_of(const PickleNode& call) const {
    const bool names_dtype = call.text.ends_with("._rebuild_tensor_v3");
    TensorValue tensor;
    tensor.dtype = DType::kOpaque;
    tensor.absent = "it is sparse, quantised, packed or on the meta device";
    if (!names_dtype && !call.text.ends_with("._rebuild_tensor_v2"))
      return tensor;
    const PickleNode& storage =
        item(item(call, 0, NodeKind::kPersistent), 0, NodeKind::kList);
    const PickleNode& type = names_dtype ? item(call, 6, NodeKind::kGlobal)
                                         : item(storage, 1, NodeKind::kGlobal);
    tensor.dtype = dtype_named(type.text).value_or(DType::kOpaque);
    tensor.offset = item(call, 1, NodeKind::kInteger).integer;
    tensor.shape = integers_of(item(call, 2, NodeKind::kList));
    tensor.strides = integers_of(item(call, 3, NodeKind::kList));
    tensor.validate();
    if (tensor.dtype == DType::kOpaque) return tensor;
    tensor.absent.clear();
    const ZipMember& stored =
        member("data/" + item(storage, 2, NodeKind::kText).text);
    const int64_t count = stored.size / size_of(tensor.dtype);
    require_within(tensor, count);
    const Words flags = flags_of(call, names_dtype ? 7 : 6);
    if (flags.empty())
      tensor.storage =
          std::hash<std::string>()(path_.string() + stored.name) >> 12 | 1;
    tensor.fetch = [path = path_, stored, count, flags, view = tensor] {
      Cursor cursor(path);
      Tensor elements = stored.read(cursor)
                            .narrow(0, 0, count * size_of(view.dtype))
                            .reinterpret(view.dtype, {count})
                            .strided(view.shape, view.strides, view.offset);
      for (const std::string& flag : flags)
        elements = with_flag(elements, flag);
      return elements;
    };
    return tensor;
  }

  static Words flags_of(const PickleNode& call, size_t place) {
    Words flags;
    if (place >= call.items.size()) return flags;
    const std::vector<const PickleNode*>& pairs = call.items[place]->items;
    for (size_t i = 1; i < std::min<size_t>(pairs.size(), 8); i += 2) {
      if (pairs[i]->integer != 0 &&
          contains({"conj", "neg"}, pairs[i - 1]->text))
        flags.push_back(pairs[i - 1]->text);
    }
    return flags;
  }

  Path path_;
  std::map<std::string, ZipMember> members_;
  std::string folder_;
  int64_t visits_left_ = 0;
};

}  // namespace

Arguments read_torch_file(Cursor& cursor) {
  const std::string path = cursor.path().string();
  const std::string start = cursor.text(std::min<int64_t>(cursor.size(), 2));
  if (start.starts_with('\x80')) {
    throw Error(
        "{} is a bare pickle, as the legacy form of torch.save is; load it in "
        "PyTorch if you trust it, and save it again",
        path);
  }
  if (start != "PK")
    throw Error("{} is {}", path,
                start.empty() ? "empty" : "not a file of torch.save");
  try {
    return Reader(cursor).tensors;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(path)) throw;
    throw Error("{}: {}", path, error.what());
  }
}

ArchiveIndex read_torch_index(Cursor& cursor) {
  ArchiveIndex index;
  for (const auto& [name, value] : read_torch_file(cursor)) {
    const auto& tensor = std::get<TensorValue>(value.content);
    if (!tensor.absent.empty()) continue;
    index.push_back({.name = name,
                     .type = ArrayType::of(tensor.dtype, tensor.shape),
                     .iree_can_read = false,
                     .fetch = tensor.fetch});
  }
  return index;
}

}  // namespace optape
