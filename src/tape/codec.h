#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/boundary.h"
#include "core/call.h"
#include "core/work.h"
#include "tape/hash.h"

// The bodies of records. docs/tape-format.md gives their layout. Every decoder
// throws DamagedData for a body that is malformed.

namespace optape {

// Opens each segment, and recurs whenever a field changes. The last one holds.
struct StreamInfo {
  int64_t process = 0;
  std::optional<int64_t> rank;
  int64_t first_kept = 0;  // Earlier calls were dropped at a limit.
  int64_t keep_last = 0;   // 0 for all.
  Dropped dropped = {};    // Among the calls before `first_kept`.
};

// What the recorder saw of a call, apart from its outputs.
struct Observations {
  // Why the stored tensors may not be those that the kernel read and wrote.
  std::string race;
  std::vector<std::string> faults;
  Numerics numerics;  // Those that the kernels within it were compiled with.
  bool is_concurrent = false;
};

// What became of the inputs that calls took to be unchanged.
struct Confirmation {
  int64_t end_call = 0;  // The inputs of all calls before it have been read.
  Shape refuted;         // The calls whose inputs may not be those on file.
};

struct ChunkEntry {
  ContentHash hash;
  int64_t size = 0;
};

using ChunkList = std::vector<ContentHash>;

// Cuts a tensor's elements into chunks, and names them.
using StoreElements = std::function<const ChunkList&(const TensorValue&)>;
// Gives a decoded tensor the means to read its elements.
using AttachElements = std::function<void(TensorValue&, ChunkList)>;

std::string encode_stream(const StreamInfo& info);
StreamInfo decode_stream(std::string_view body);

std::string encode_confirmation(const Confirmation& confirmation);
Confirmation decode_confirmation(std::string_view body);

std::string encode_chunks(const std::vector<ChunkEntry>& chunks);
std::vector<ChunkEntry> decode_chunks(std::string_view body);

// The bodies of a call's two records start with its number in the stream,
// which is filled in last. With `omission` the tensors are listed without
// elements, for that reason.
std::string encode_begin(const Call& call, const StoreElements& store,
                         std::string_view omission);
std::string encode_end(const Outcome& outcome, int64_t duration_ns,
                       const std::optional<std::string>& exception,
                       const StoreElements& store, std::string_view omission);
// To be appended to an end. It is empty where there is nothing to tell.
std::string encode_observations(const Observations& observed);
// Its body starts with the number of the next call.
std::string encode_boundary(const Boundary& boundary,
                            const StoreElements& store);
void set_call_number(std::string& body, int64_t number);
int64_t call_number(std::string_view body);

void decode_begin(std::string_view body, const AttachElements& attach,
                  Call& call);
void decode_end(std::string_view body, const AttachElements& attach,
                Call& call);
// Makes the call opaque, since its stored elements may not be those that the
// kernel saw.
void withdraw_elements(Call& call, std::string why);
Boundary decode_boundary(std::string_view body, const AttachElements& attach);

}  // namespace optape
