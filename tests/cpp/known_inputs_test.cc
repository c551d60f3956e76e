#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "sources/source.h"
#include "tape/folder.h"
#include "tape/record.h"
#include "tape/recorder.h"

namespace optape {
namespace {

// The sample does not reach this element.
constexpr int64_t kHidden = 70'001;

class BackgroundHashing : public testing::Test {
 protected:
  BackgroundHashing() { create_tape(folder_.path()); }

  static Call reading(const Tensor& weight) {
    Call call;
    call.op = "test.call";
    call.arguments = {{"weight", {TensorValue::of(weight)}}};
    return call;
  }

  static void record(Recorder& recorder, const Tensor& weight, int times = 1) {
    for (int i = 0; i < times; ++i)
      recorder.end(recorder.begin(reading(weight), InputHashing::kInBackground),
                   {}, 1);
  }

  // The hidden element, as each call has it.
  std::vector<double> recorded() const {
    const auto source = open_source(folder_.path());
    std::vector<double> values;
    for (int64_t i = 0; i < source->size(); ++i) {
      Call call = source->call(i);
      load_inputs(call);
      values.push_back(call.arguments.empty()
                           ? -1
                           : elements_of(call.arguments[0].value).at(kHidden));
    }
    return values;
  }

  // The offset of each record of this kind.
  Shape records(RecordKind kind) const {
    Shape offsets;
    scan_records(segment(),
                 [&](const SegmentRecord& record) {
                   if (record.kind == kind) offsets.push_back(record.offset);
                 },
                 {});
    return offsets;
  }

  File segment() const {
    return {segment_path(stream_path(folder_.path(), 0), 0),
            File::Mode::kUpdate};
  }

  const ScratchFolder folder_;
  const Tensor weight_ = Tensor::full(DType::kF32, {200'000}, 1);
};

TEST_F(BackgroundHashing, AChangeOfOneElementIsRecorded) {
  Recorder recorder(folder_.path(), {});
  record(recorder, weight_, 3);
  weight_.data<float>()[kHidden] = 2;
  record(recorder, weight_, 2);
  EXPECT_EQ(recorded(), (std::vector<double>{1, 1, 1, 2, 2}));
  EXPECT_EQ(records(RecordKind::kUnverifiedBegin).size(), 2);
  EXPECT_EQ(records(RecordKind::kVerifiedEnd).size(), 1);
}

TEST_F(BackgroundHashing, ALostCorrectionLeavesNoStaleInput) {
  Recorder recorder(folder_.path(), {});
  record(recorder, weight_, 2);
  weight_.data<float>()[kHidden] = 2;
  record(recorder, weight_);
  segment().write(records(RecordKind::kBegin).back(), "x");
  EXPECT_EQ(recorded(), (std::vector<double>{1, 1, -1}));
}

TEST_F(BackgroundHashing, ACallThatNeverEndsSaysWhatWasAssumed) {
  Recorder recorder(folder_.path(), {});
  record(recorder, weight_, 2);
  recorder.begin(reading(weight_), InputHashing::kInBackground);
  recorder.abandon();
  EXPECT_NE(open_source(folder_.path())->call(2).remark.find("only a sample"),
            std::string::npos);
  EXPECT_EQ(recorded(), (std::vector<double>{1, 1, 1}));
}

TEST_F(BackgroundHashing, ARewrittenInputIsOnFileBeforeTheKernelStarts) {
  Recorder recorder(folder_.path(), {});
  record(recorder, weight_, 3);
  weight_.copy_from(Tensor::scalar(5));
  recorder.begin(reading(weight_), InputHashing::kInBackground);
  EXPECT_EQ(recorded().back(), 5);
}

TEST_F(BackgroundHashing, WhatWasDroppedIsNotAssumed) {
  Recorder recorder(folder_.path(), {.keep_last = 1});
  record(recorder, weight_, 3);
  record(recorder, Tensor::scalar(0), 100);
  weight_.data<float>()[kHidden] = 2;
  record(recorder, weight_);
  weight_.data<float>()[kHidden] = 1;
  record(recorder, weight_);
  EXPECT_EQ(recorded(), std::vector<double>{1});
}

TEST_F(BackgroundHashing, ThreadsShareTheHelper) {
  Recorder recorder(folder_.path(), {});
  {
    std::array<std::jthread, 3> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        const Tensor own = weight_.clone();
        record(recorder, own, 20);
        own.data<float>()[kHidden] = 2;
        record(recorder, own, 5);
      });
    }
  }
  EXPECT_EQ(std::ranges::count(recorded(), 2), 15);
  EXPECT_EQ(std::ranges::count(recorded(), 1), 60);
}

}  // namespace
}  // namespace optape
