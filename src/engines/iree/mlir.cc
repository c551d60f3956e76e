#include "engines/iree/mlir.h"

#include <bit>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "formats/array.h"

namespace optape {
namespace {

std::string element_name(DType dtype) {
  if (is_float(dtype)) return ElementType::of(dtype).name();
  if (!is_integral(dtype) || dtype == DType::kBool)
    throw Unsupported("IREE's engine has no {}", name_of(dtype));
  return fmt::format("i{}", 8 * size_of(dtype));
}

struct Ssa {
  std::string name;
  DType dtype;
  Shape shape;

  std::string type() const {
    std::string text = "tensor<";
    for (const int64_t size : shape) text += fmt::format("{}x", size);
    return text + element_name(dtype) + ">";
  }
};

// An operand, with a letter for each of its axes.
using Indexed = std::pair<Ssa, std::string>;

std::string affine_map(const std::string& loops, const std::string& axes) {
  const auto listed = [](const std::string& letters) {
    Words names;
    for (const char letter : letters) names.emplace_back(1, letter);
    return join(names, ", ");
  };
  return fmt::format("affine_map<({}) -> ({})>", listed(loops), listed(axes));
}

class FunctionWriter {
 public:
  FunctionWriter(const Call& call, DType result) : call_(call) {
    bool is_wide = size_of(result) == 8;
    for (const Argument& argument : call.arguments) {
      if (const auto* tensor = argument.value.get_if<TensorValue>()) {
        const Ssa value{"%" + argument.name, tensor->dtype, tensor->shape};
        inputs_.emplace(argument.name, value);
        parameters_.push_back(value.name + ": " + value.type());
        is_wide |= size_of(tensor->dtype) == 8;
      }
    }
    sum_ = is_float(result) ? (is_wide ? DType::kF64 : DType::kF32)
                            : (is_wide ? DType::kI64 : DType::kI32);
  }

  std::string finish(const Ssa& value, DType dtype) {
    const Ssa result = converted(value, dtype);
    return fmt::format("func.func @main({}) -> {} {{\n{}  return {} : {}\n}}\n",
                       join(parameters_, ", "), result.type(), body_,
                       result.name, result.type());
  }

  Ssa matmul(const Shape& shape) {
    const bool is_direct = is_float(input("a").dtype) == is_float(sum_) &&
                           is_float(input("b").dtype) == is_float(sum_) &&
                           !is_unsigned(input("a").dtype) &&
                           !is_unsigned(input("b").dtype);
    const Ssa a = is_direct ? input("a") : converted(input("a"), sum_);
    const Ssa b = is_direct ? input("b") : converted(input("b"), sum_);
    const Ssa zeros = filled(shape, 0);
    return emit(
        sum_, shape,
        fmt::format(
            "linalg.batch_matmul ins({}, {} : {}, {}) outs({} : {}) -> {}",
            a.name, b.name, a.type(), b.type(), zeros.name, zeros.type(),
            zeros.type()));
  }

  Ssa softmax() {
    const Ssa x = converted(input("x"), sum_);
    const Ssa out = empty(sum_, x.shape);
    return emit(
        sum_, x.shape,
        fmt::format(
            "linalg.softmax dimension(1) ins({0} : {2}) outs({1} : {2}) -> {2}",
            x.name, out.name, x.type()));
  }

  Ssa norm(bool centres) {
    Ssa x = converted(input("x"), sum_);
    const std::string width = constant(static_cast<double>(x.shape[1]));
    const auto each = [&](const Indexed& other, const Words& steps) {
      return generic("rw", {{x, "rw"}, other}, {empty(sum_, x.shape), "rw"},
                     steps);
    };
    if (centres) {
      const Ssa sums =
          generic("rw", {{x, "rw"}}, {filled({x.shape[0]}, 0), "r"},
                  {"arith.addf %in0, %out"});
      x = each({sums, "r"},
               {"arith.divf %in1, " + width, "arith.subf %in0, %t0"});
    }
    const Ssa squares =
        generic("rw", {{x, "rw"}}, {filled({x.shape[0]}, 0), "r"},
                {"arith.mulf %in0, %in0", "arith.addf %t0, %out"});
    x = each({squares, "r"}, {"arith.divf %in1, " + width,
                              "arith.addf %t0, " + constant(number("eps")),
                              "math.sqrt %t1", "arith.divf %in0, %t2"});
    if (inputs_.contains("weight"))
      x = each({converted(input("weight"), sum_), "w"},
               {"arith.mulf %in0, %in1"});
    if (inputs_.contains("bias"))
      x = each({converted(input("bias"), sum_), "w"},
               {"arith.addf %in0, %in1"});
    return x;
  }

  Ssa attention(const Shape& shape) {
    Words names;
    Words types;
    Words maps;
    const auto add = [&](const std::string& name, const std::string& type,
                         const std::string& axes) {
      names.push_back(name);
      types.push_back(type);
      maps.push_back(affine_map("bhlwsd", axes));
    };
    const auto add_input = [&](const std::string& name,
                               const std::string& axes) {
      const Ssa value = converted(input(name), sum_);
      add(value.name, value.type(), axes);
    };
    add_input("q", "bhld");
    add_input("k", "bhsd");
    add_input("v", "bhsw");
    add(constant(number("scale")), element_name(sum_), "");
    if (inputs_.contains("mask")) add_input("mask", "bhls");
    const Ssa out = empty(sum_, shape);
    add(out.name, out.type(), "bhlw");
    // The generic form of the op is the same in every release.
    return emit(sum_, shape,
                fmt::format("\"iree_linalg_ext.attention\"({0}) "
                            "<{{indexing_maps = [{1}]}}> ({{\n"
                            "  ^bb0(%score: {2}):\n    iree_linalg_ext.yield "
                            "%score : {2}\n  }}) : ({3}) -> {4}",
                            join(names, ", "), join(maps, ", "),
                            element_name(sum_), join(types, ", "), out.type()));
  }

 private:
  const Ssa& input(const std::string& name) const { return inputs_.at(name); }
  double number(const std::string& name) const {
    return elements_of(*find_argument(call_.arguments, name)).at(0);
  }

  Ssa emit(DType dtype, const Shape& shape, const std::string& operation) {
    const std::string name = fmt::format("%{}", count_++);
    body_ += fmt::format("  {} = {}\n", name, operation);
    return {name, dtype, shape};
  }

  // By its bits, which lose nothing.
  std::string constant(double value) {
    const uint64_t bits =
        sum_ == DType::kF64
            ? std::bit_cast<uint64_t>(value)
            : std::bit_cast<uint32_t>(static_cast<float>(value));
    return emit(sum_, {},
                fmt::format("arith.constant {:#x} : {}", bits,
                            element_name(sum_)))
        .name;
  }

  Ssa empty(DType dtype, const Shape& shape) {
    return emit(dtype, shape,
                "tensor.empty() : " + Ssa{"", dtype, shape}.type());
  }

  Ssa filled(const Shape& shape, double value) {
    const std::string number = constant(value);
    const Ssa out = empty(sum_, shape);
    return emit(sum_, shape,
                fmt::format("linalg.fill ins({0} : {1}) outs({2} : {3}) -> {3}",
                            number, element_name(sum_), out.name, out.type()));
  }

  // Step i defines %ti, from %in0, %in1, ... and %out. The last is the result.
  Ssa generic(const std::string& loops, const std::vector<Indexed>& inputs,
              const Indexed& output, const Words& steps) {
    Words maps;
    Words names;
    Words types;
    Words elements;
    for (const auto& [value, axes] : inputs) {
      maps.push_back(affine_map(loops, axes));
      elements.push_back(
          fmt::format("%in{}: {}", names.size(), element_name(value.dtype)));
      names.push_back(value.name);
      types.push_back(value.type());
    }
    const auto& [out, out_axes] = output;
    maps.push_back(affine_map(loops, out_axes));
    Words iterators;
    for (const char loop : loops)
      iterators.emplace_back(out_axes.find(loop) != std::string::npos
                                 ? "\"parallel\""
                                 : "\"reduction\"");
    const std::string element = element_name(out.dtype);
    std::string lines;
    for (size_t i = 0; i < steps.size(); ++i) {
      lines += fmt::format("    %t{} = {}{}{}\n", i, steps[i],
                           steps[i].ends_with(" to ") ? "" : " : ", element);
    }
    return emit(
        out.dtype, out.shape,
        fmt::format("linalg.generic {{indexing_maps = [{0}], iterator_types = "
                    "[{1}]}}\n      ins({2} : {3}) outs({4} : {5}) {{\n"
                    "  ^bb0({6}, %out: {7}):\n{8}    linalg.yield %t{9} : "
                    "{7}\n  }} -> {5}",
                    join(maps, ", "), join(iterators, ", "), join(names, ", "),
                    join(types, ", "), out.name, out.type(),
                    join(elements, ", "), element, lines, steps.size() - 1));
  }

  Ssa converted(const Ssa& value, DType dtype) {
    if (element_name(value.dtype) == element_name(dtype)) return value;
    const bool widens = size_of(dtype) > size_of(value.dtype);
    const char* sign = is_unsigned(value.dtype) ? "ui" : "si";
    const std::string operation =
        is_float(value.dtype) ? (!is_float(dtype) ? "fptosi"
                                 : widens         ? "extf"
                                                  : "truncf")
        : is_float(dtype)     ? fmt::format("{}tofp", sign)
        : widens              ? fmt::format("ext{}", sign)
                              : "trunci";
    const std::string axes = std::string("abcd").substr(0, value.shape.size());
    return generic(axes, {{value, axes}}, {empty(dtype, value.shape), axes},
                   {fmt::format("arith.{} %in0 : {} to ", operation,
                                element_name(value.dtype))});
  }

  const Call& call_;
  std::map<std::string, Ssa> inputs_;
  Words parameters_;
  DType sum_;
  std::string body_;
  int count_ = 0;
};

}  // namespace

std::string mlir_for(const Call& call, const TensorValue& result) {
  FunctionWriter writer(call, result.dtype);
  return writer.finish(call.op == "matmul"    ? writer.matmul(result.shape)
                       : call.op == "softmax" ? writer.softmax()
                       : call.op == "attention"
                           ? writer.attention(result.shape)
                           : writer.norm(call.op == "layer_norm"),
                       result.dtype);
}

}  // namespace optape
