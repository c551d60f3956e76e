#pragma once

#include "core/text.h"
#include "ops/lowering.h"

// Library functions, which are called outside PyTorch's dispatcher. Their
// estimates are those of what they return, and then of what they write.

namespace optape {

struct FunctionBinding {
  // As Python prints it, less any self. It names what the recorded one does
  // not.
  std::string signature;
  Binding lower;
  // Of a method: the signatures behind its "__init__." and "plan." arguments.
  std::string constructor = {};
  std::string plan = {};
};
// By top-level package and name, as "flashinfer.rmsnorm": modules come and go.
using FunctionTable = std::map<std::string, FunctionBinding, std::less<>>;

namespace flashinfer {
void add_single_attention(FunctionTable& table);
void add_trtllm(FunctionTable& table);
void add_wrappers(FunctionTable& table);
}  // namespace flashinfer
void add_flashinfer_layers(FunctionTable& table);
void add_mate_attention(FunctionTable& table);
void add_mate_gemm(FunctionTable& table);
void add_torch_classes(FunctionTable& table);

// These take a call with an invocation.
std::string package_of(const Call& call);
std::string table_name(const Call& call);
Estimates lower_function(const FunctionBinding& binding, Call call,
                         const Evaluator& evaluator, const Arguments& judged);
// PyTorch's functions that are one operator.
bool is_bound_torch_function(const Call& call);
Estimates lower_torch_function(const Call& call, const Evaluator& evaluator,
                               const Arguments& judged);

// A function that its author says is like a core op.
Estimates lower_like(const Call& call, const Likeness& like,
                     const Evaluator& evaluator, const Arguments& judged);

// What bindings share.

Estimate written_to(std::string argument, Estimate estimate);
// Where the call gives a buffer for a result, it has to be written there too.
void also_into(const Lowering& call, const std::string& argument,
               Estimate result, Estimates& estimates);
// a [M, K] times b [N, K], with a scale for each block of either.
Estimates lower_groupwise_gemm(const Lowering& call, const std::string& major);

}  // namespace optape
