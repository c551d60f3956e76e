#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

#include "core/error.h"
#include "sources/source.h"
#include "tape/codec.h"
#include "tape/folder.h"
#include "tape/recorder.h"

namespace optape {
namespace {

class Tape : public testing::Test {
 protected:
  void SetUp() override { create_tape(folder_); }
  void TearDown() override { remove_all(folder_); }

  const Path folder_ =
      Path(testing::TempDir()) / ("optape_test_" + std::to_string(getpid()));
};

Value filled(int64_t count, double value) {
  return {TensorValue::of(Tensor::full(DType::kF32, {count}, value))};
}

// Reads a weight that all calls share, and one that each 50 calls share.
Call numbered_call(int64_t number) {
  const int64_t period = number / 50;
  Call call;
  call.op = "test.call";
  call.arguments = {{"number", {number}},
                    {"weight", filled(3000, -1)},
                    {"state", filled(2000, static_cast<double>(-2 - period))}};
  return call;
}

void record(Recorder& recorder, int64_t number) {
  recorder.end(recorder.begin(numbered_call(number)),
               {{filled(1000, static_cast<double>(number))}, {}}, 1);
}

// Returns the number of a call whose every tensor reads back right.
int64_t expect_whole(Call call) {
  EXPECT_EQ(call.state, CallState::kReturned) << call.remark;
  load_inputs(call);
  load(call.outcome);
  const int64_t number = *call.arguments.at(0).value.get_if<int64_t>();
  EXPECT_EQ(elements_of(call.arguments[1].value).at(2999), -1);
  EXPECT_EQ(elements_of(call.arguments[2].value).at(1999), -2 - number / 50);
  EXPECT_EQ(elements_of(call.outcome.results.at(0)).at(999), number);
  return number;
}

TEST_F(Tape, EveryKeptCallIsWholeAtEveryMomentOfEviction) {
  Recorder recorder(folder_, {.max_size = 150'000});
  for (int64_t number = 0; number < 300; ++number) {
    record(recorder, number);
    const auto source = open_source(folder_);
    ASSERT_GE(source->size(), std::min<int64_t>(number + 1, 10));
    for (int64_t i = 0; i < source->size(); ++i) {
      ASSERT_EQ(expect_whole(source->call(i)), number + 1 - source->size() + i);
    }
  }
  EXPECT_LT(open_source(folder_)->size(), 40);
}

TEST_F(Tape, ThreadsShareOneStream) {
  {
    Recorder recorder(folder_, {});
    std::vector<std::jthread> threads;
    for (int64_t first = 0; first < 400; first += 100) {
      threads.emplace_back([&recorder, first] {
        for (int64_t i = 0; i < 100; ++i) record(recorder, first + i);
      });
    }
  }
  const auto source = open_source(folder_);
  int64_t total = 0;
  for (int64_t i = 0; i < source->size(); ++i) {
    total += expect_whole(source->call(i));
  }
  EXPECT_EQ(total, 399 * 400 / 2);
  EXPECT_TRUE(source->notices().empty());
}

TEST_F(Tape, ACallInProgressHasItsInputsAndNoEnd) {
  Recorder recorder(folder_, {});
  recorder.begin(numbered_call(7));
  const auto source = open_source(folder_);
  Call call = source->call(0);
  load_inputs(call);
  EXPECT_EQ(call.state, CallState::kUnfinished);
  EXPECT_EQ(elements_of(call.arguments[1].value).at(0), -1);
}

TEST(Codec, RefusesEveryTruncatedBody) {
  const ChunkList chunks = {{1, 2}};
  const StoreElements store = [&](const TensorValue&) -> const ChunkList& {
    return chunks;
  };
  const AttachElements attach = [](TensorValue&, const ChunkList&) {};
  const std::string body = encode_begin(numbered_call(1), store, "");
  for (size_t size = 0; size < body.size(); ++size) {
    Call call;
    EXPECT_THROW(decode_begin(body.substr(0, size), attach, call), DamagedData);
  }
}

}  // namespace
}  // namespace optape
