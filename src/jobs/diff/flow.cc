#include "jobs/diff/flow.h"

#include <algorithm>

#include "tape/hash.h"

namespace optape {
namespace {

Access access_to(const TensorValue& tensor, int64_t leaf) {
  const auto hash = [](const Shape& numbers, uint64_t seed) {
    return checksum(std::as_bytes(std::span(numbers)), seed);
  };
  Access access{
      tensor.storage, false, end_of(tensor) * size_of(tensor.dtype), {}};
  Write& write = access.write;
  write.is_integral = is_integral(tensor.dtype);
  write.leaf = leaf;
  write.shape = hash(tensor.shape, 1);
  write.layout = hash(tensor.strides, write.shape + tensor.offset);
  write.digest = tensor.region.empty() ? tensor.digest : 0;
  return access;
}

}  // namespace

Accesses accesses_of(const Call& call) {
  Accesses all;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    all.reads.push_back(access_to(tensor, 0));
  });
  const Arguments outputs = call.outcome.outputs();
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    const auto* tensor = outputs[i].value.get_if<TensorValue>();
    if (tensor == nullptr || !tensor->absent.empty()) continue;
    Access& access = all.writes.emplace_back(access_to(*tensor, i));
    // A collective may fill one part of a buffer, and a call several parts.
    access.is_in_place =
        call.role == Role::kCollective ||
        std::ranges::count(all.reads, access.storage, &Access::storage) > 0 ||
        std::ranges::count(all.writes, access.storage, &Access::storage) > 1;
    for_each_tensor(call.outcome.writes, [&](const TensorValue& written) {
      access.is_in_place |= written.storage == access.storage;
    });
  }
  return all;
}

int64_t Flow::last_write(const Access& read, Outline& outline) {
  const auto found = last_writes_.find(read.storage);
  if (found == last_writes_.end()) return kNothing;
  const Write& last = outline.writes[found->second];
  // The address has a new owner, or something wrote that is not on the tape.
  if (last.is_integral != read.write.is_integral ||
      read.end > last.buffer_bytes ||
      (last.layout == read.write.layout && last.digest != read.write.digest &&
       last.digest != 0 && read.write.digest != 0)) {
    last_writes_.erase(found);
    return kNothing;
  }
  for (int64_t at = found->second;
       at != kNothing && !outline.writes[at].is_read;
       at = outline.writes[at].previous)
    outline.writes[at].is_read = true;
  return found->second;
}

int64_t Flow::append(Access access, Outline& outline) {
  const int64_t number = std::ssize(outline.writes);
  access.write.time = std::ssize(outline.entries);
  if (access.write.previous != kNothing)
    access.write.buffer_bytes =
        outline.writes[access.write.previous].buffer_bytes;
  else if (!access.is_in_place && !access.write.is_mark)
    access.write.buffer_bytes = access.end;
  outline.writes.push_back(access.write);
  if (access.storage != 0) last_writes_[access.storage] = number;
  return number;
}

void Flow::add(const Accesses& accesses, int64_t thread, Outline& outline) {
  Entry& entry = outline.entries.back();
  entry.module_call = running_.try_emplace(thread, kNothing).first->second;
  for (const Access& read : accesses.reads)
    entry.reads.push_back(last_write(read, outline));
  entry.first_write = std::ssize(outline.writes);
  entry.write_count = std::ssize(accesses.writes);
  for (Access access : accesses.writes) {
    access.write.owner = std::ssize(outline.entries) - 1;
    const auto last = last_writes_.find(access.storage);
    if (access.is_in_place && last != last_writes_.end())
      access.write.previous = last->second;
    append(access, outline);
  }
}

void Flow::add(const Boundary& boundary, int64_t index, Outline& outline) {
  std::vector<ModuleCall>& calls = outline.module_calls;
  int64_t& running =
      running_.try_emplace(boundary.thread, kNothing).first->second;
  if (boundary.kind == Boundary::Kind::kInputs) {
    calls.push_back({boundary.module, running, std::ssize(calls) + 1});
    running = module_calls_[boundary.module_call] = std::ssize(calls) - 1;
    for (int64_t outer = calls.back().parent; outer != kNothing;
         outer = calls[outer].parent)
      calls[outer].end = std::ssize(calls);
  }
  const auto found = module_calls_.find(boundary.module_call);
  if (found == module_calls_.end()) return;
  ModuleCall& call = calls[found->second];
  if (boundary.kind == Boundary::Kind::kOutputs) running = call.parent;
  for (int64_t i = 0; i < std::ssize(boundary.tensors); ++i) {
    const auto* tensor = boundary.tensors[i].value.get_if<TensorValue>();
    if (tensor == nullptr || !tensor->absent.empty() ||
        element_count(tensor->shape) == 0)
      continue;
    Access access = access_to(*tensor, i);
    access.write.is_mark = true;
    access.write.owner = index;
    access.write.previous = last_write(access, outline);
    call.marks.push_back({boundary.kind, plain_module(boundary.tensors[i].name),
                          append(access, outline)});
  }
}

}  // namespace optape
