// What is written reads back the same, for inputs that RapidCheck makes up.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstring>

#include "core/call_json.h"
#include "formats/archive.h"
#include "formats/csv.h"
#include "formats/flagfile.h"
#include "formats/npy.h"
#include "formats/pack.h"
#include "formats/value_text.h"
#include "generate/values.h"
#include "sources/source.h"
#include "tape/folder.h"
#include "tape/recorder.h"

namespace optape {
namespace {

int64_t any_below(int64_t end) {
  return *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, end));
}

std::string any_text() { return *rc::gen::string<std::string>(); }

// Of random bytes, with its axes in any order.
Tensor any_tensor(DType dtype) {
  Shape shape(any_below(4));
  for (int64_t& size : shape) size = any_below(6);
  const Tensor tensor =
      random_tensor(DType::kU8, {element_count(shape) * size_of(dtype)},
                    Distribution::usual_for(DType::kU8), any_below(1000))
          .reinterpret(dtype, shape);
  return shape.empty() ? tensor : tensor.move_axis(0, any_below(tensor.rank()));
}

Tensor any_tensor() {
  return any_tensor(*rc::gen::element(
      DType::kF64, DType::kF32, DType::kF16, DType::kBF16, DType::kF8E4M3FN,
      DType::kF8E5M2, DType::kI8, DType::kI64, DType::kU16, DType::kC64));
}

void expect_same(const Tensor& a, const Tensor& b) {
  RC_ASSERT(a.dtype() == b.dtype());
  RC_ASSERT(a.shape() == b.shape());
  RC_ASSERT(std::memcmp(a.contiguous().data(), b.contiguous().data(),
                        a.byte_count()) == 0);
}

RC_GTEST_PROP(RoundTrip, Tape, (int64_t number, double real)) {
  const ScratchFolder folder;
  const Tensor input = any_tensor();
  const Tensor output = any_tensor();
  Call call;
  call.op = any_text();
  call.arguments = {{any_text(), {TensorValue::of(input)}},
                    {"rest", {List{{number}, {real}, {any_text()}, {List{}}}}}};
  create_tape(folder.path());
  Recorder recorder(folder.path(), {});
  recorder.end(recorder.begin(call), {{{TensorValue::of(output)}}, {}}, number);
  const auto source = open_source(folder.path());
  Call read = source->call(0);
  load_inputs(read);
  load(read.outcome);
  RC_ASSERT(read.op == call.op);
  RC_ASSERT(read.duration_ns == number);
  RC_ASSERT(read.arguments[0].name == call.arguments[0].name);
  RC_ASSERT(to_string(read.arguments[1].value) ==
            to_string(call.arguments[1].value));
  expect_same(elements_of(read.arguments[0].value), input);
  expect_same(elements_of(read.outcome.results.at(0)), output);
}

RC_GTEST_PROP(RoundTrip, Npy, ()) {
  const ScratchFolder folder;
  const Tensor tensor = any_tensor();
  const Array array = Array::of(tensor);
  const std::string header = npy_header(array.type);
  write_file(folder.path() / "a",
             std::array{bytes_of(header), array.content()});
  Cursor cursor(folder.path() / "a");
  expect_same(read_npy(cursor).tensor(), tensor);
}

RC_GTEST_PROP(RoundTrip, Safetensors, ()) {
  const ScratchFolder folder;
  const Tensor tensor = any_tensor();
  const std::string name = "t" + printable(any_text());
  write_safetensors({{name, {TensorValue::of(tensor)}}}, folder.path() / "a");
  Cursor cursor(folder.path() / "a");
  Call file;
  file.arguments = read_safetensors(cursor);
  load_inputs(file);
  const Arguments& read = file.arguments;
  RC_ASSERT(read.at(0).name == name);
  expect_same(elements_of(read[0].value), tensor);
}

RC_GTEST_PROP(RoundTrip, ValueText, ()) {
  const Tensor tensor = any_tensor(
      *rc::gen::element(DType::kI8, DType::kI64, DType::kU32, DType::kC64));
  RC_PRE(tensor.numel() > 0);
  const auto [type, data] =
      split_once(format_array(Array::of(tensor), -1), '=');
  expect_same(parse_elements(ArrayType::parse(type), data).tensor(), tensor);
}

RC_GTEST_PROP(RoundTrip, Csv, ()) {
  const ScratchFolder folder;
  const char delimiter = *rc::gen::element(',', ';', '\t');
  const std::string cell = "<" +
                           *rc::gen::container<std::string>(rc::gen::elementOf(
                               std::string("a1,;\t\"\r\n ="))) +
                           ">";
  write_file(folder.path() / "a", fmt::format("a{0}b\r\n1{0}{1}\n", delimiter,
                                              csv_field(cell, delimiter)));
  const Csv csv(folder.path() / "a", {"b"});
  RC_ASSERT(csv.records().size() == 1U);
  RC_ASSERT(Csv::cell(csv.records()[0], 1) == cell);
}

RC_GTEST_PROP(RoundTrip, Flagfile, ()) {
  const ScratchFolder folder;
  const std::string value = "<" + printable(any_text()) + ">";
  write_file(folder.path() / "a",
             *rc::gen::element<std::string>("", "\xEF\xBB\xBF") + "--x=" +
                 value + *rc::gen::element<std::string>("", "\n", "\r\n"));
  RC_ASSERT(read_flags({"--flagfile", folder.path() / "a"}).at(0).value ==
            value);
}

RC_GTEST_PROP(RoundTrip, Pack, (const std::string& content)) {
  const ScratchFolder folder;
  const Path name = Path(std::string(1 + any_below(150), 'a')) /
                    std::string(1 + any_below(100), 'b');
  create_directories(folder.path() / name.parent_path());
  write_file(folder.path() / name, content);
  write_pack(folder.path() / "pack", {{name, folder.path() / name}});
  unpack(folder.path() / "pack", folder.path() / "out");
  RC_ASSERT(read_file(folder.path() / "out" / name) == content);
}

}  // namespace
}  // namespace optape
