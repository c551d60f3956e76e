#include "jobs/diff/junction.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "jobs/diff/quantisation.h"
#include "jobs/diff/slice.h"
#include "tape/layout.h"
#include "verify/torch_library.h"

namespace optape {
namespace {

using Finding = Meeting::Finding;

Tensor as_rows(const Tensor& tensor, int64_t count) {
  return tensor.reshape({count, tensor.numel() / count});
}

Tensor elements_at(const Outline& outline, const Spot& spot) {
  TensorValue tensor = tensor_at(outline, spot);
  if (!tensor.region.empty())
    throw Unsupported("only a part of a large tensor is on the tape");
  return loaded(tensor);
}

std::vector<TokenPair> tokens_at(const Junction& junction) {
  std::vector<TokenPair> tokens;
  for (const Piece& piece : junction.pieces)
    std::ranges::copy(piece.tokens, std::back_inserter(tokens));
  return tokens;
}

// The reference run's tensor, with the other run's rows where it has them.
// Undefined if that changes nothing.
Tensor merged(const Plan& plan, const Junction& junction) {
  const auto [before, other] = values_at(plan, junction);
  if (distance_between(before, other).is_identical) return {};
  if (junction.row_count == 0) return other;
  const Tensor own =
      elements_at(*plan.outlines.at(plan.reference), junction.reference);
  const Tensor rows = as_rows(
      own.to(size_of(own.dtype()) > size_of(other.dtype()) ? own.dtype()
                                                           : other.dtype())
          .clone(),
      junction.row_count);
  int64_t next = 0;
  for (const TokenPair& token : tokens_at(junction))
    rows.select(0, token.rows[0]).copy_from(other.select(0, next++));
  return rows.reshape(own.shape());
}

// One run's way to the junction's value.
struct Way {
  Slice slice;
  NodeResult value = {};
};

NodeResult select_rows(Slice& slice, NodeResult value, int64_t count,
                       int64_t length, const Shape& rows) {
  const DType dtype = slice.dtype_of(value);
  const List layout = {{int64_t{0}}, {count}, {length}, {length}, {int64_t{1}}};
  value = slice.add_node("optape.window",
                         {{"self", {value}}, {"layout", {layout}}}, dtype);
  return slice.add_node(
      "aten.index_select.default",
      {{"self", {value}},
       {"dim", {int64_t{0}}},
       {"index", {TensorValue::of(Tensor::from_integers(rows))}}},
      dtype);
}

// An expanded tensor has fewer of these than elements.
int64_t stored_elements(const TensorValue& tensor) {
  return StoredLayout(tensor).element_count();
}

// A weight of the other run, laid out as this one: by shape, and by memory.
Tensors readings_as(const Tensor& own, const Tensor& other) {
  Tensors readings;
  if (own.shape() == other.shape()) readings.push_back(other);
  const auto span = [](const Tensor& one) {
    return one.offset_of(one.numel() - 1);
  };
  if ((own.shape() != other.shape() || own.strides() != other.strides()) &&
      span(own) == span(other))
    readings.push_back(other.strided(own.shape(), own.strides()));
  return readings;
}

class Meeter {
 public:
  Meeter(const Plan& plan, const Junction& junction, Verifier& verifier)
      : plan_(plan),
        junction_(junction),
        verifier_(verifier),
        values_(values_at(plan, junction)) {}

  Meeting run() {
    meeting_.distance = distance_between(values_[0], values_[1]);
    for (const Tensor& value : values_) {
      if (is_float(value.dtype()))
        meeting_.unit = std::max(meeting_.unit, unit_roundoff(value.dtype()));
    }
    if (junction_.is_layer) measure_rows();
    if (junction_.is_settled || meeting_.distance.differing == 0)
      return meeting_;
    if (const std::optional<size_t> quantised =
            quantised_side(plan_, junction_)) {
      measure_loss(*quantised == side(0) ? 1 : 0);
    } else {
      decide();
    }
    return meeting_;
  }

 private:
  size_t side(size_t role) const {
    return role == 0 ? plan_.reference : 1 - plan_.reference;
  }

  // Role 0 is the reference run's. With `is_crossed` it starts from the other
  // run's values.
  std::optional<Way> way_of(size_t role, bool is_crossed) {
    const auto stand_in = [this, role, is_crossed](int64_t write) {
      const int64_t partner = plan_.partners.at(side(role))[write];
      if (!is_crossed) return Tensor();
      if (plan_.pairs_rows) return merged(plan_, plan_.junctions[partner]);
      const Outline& other = *plan_.outlines.at(side(1 - role));
      const Write& own = plan_.outlines.at(side(role))->writes[write];
      const bool is_same = own.digest != 0 &&
                           own.digest == other.writes[partner].digest &&
                           own.layout == other.writes[partner].layout;
      return is_same ? Tensor() : elements_at(other, {partner});
    };
    Way way{Slice(plan_, side(role), stand_in)};
    try {
      way.value = way.slice.add(role == 0 ? junction_.reference
                                          : junction_.pieces[0].spot);
      if (junction_.row_count > 0) pick_rows(way, role);
    } catch (const Unsupported& error) {
      if (obstacle_.empty()) obstacle_ = error.what();
      return std::nullopt;
    }
    return way;
  }

  void pick_rows(Way& way, size_t role) const {
    const int64_t length = values_[0].dim(1);
    List parts;
    Shape rows;
    for (const Piece& piece : junction_.pieces) {
      for (const TokenPair& token : piece.tokens)
        rows.push_back(token.rows.at(role));
      if (role == 1)
        parts.push_back(
            {select_rows(way.slice, way.slice.add(piece.spot), piece.row_count,
                         length, std::exchange(rows, {}))});
    }
    way.value = role == 0 ? select_rows(way.slice, way.value,
                                        junction_.row_count, length, rows)
                          : way.slice.add_node(
                                "aten.cat.default",
                                {{"tensors", {parts}}, {"dim", {int64_t{0}}}},
                                values_[1].dtype());
  }

  // Gives the graph the other run's weights where they are these, cast. With
  // `takes_near` it also takes ones that are only similar, and names the last.
  std::string adopt_weights(Way& way, size_t role, bool takes_near) {
    std::vector<TensorValue> others;
    for (const int64_t entry : junction_.behind.at(side(1 - role))) {
      for (const Argument& read :
           tensors_read_by(plan_.outlines.at(side(1 - role))->call(entry)))
        others.push_back(*read.value.get_if<TensorValue>());
    }
    std::string changed;
    for (const auto& [place, name] : way.slice.leaves) {
      TensorValue& own = *way.slice.inputs[place].value.get_if<TensorValue>();
      const int64_t size = stored_elements(own);
      if (size < 2 || !is_float(own.dtype) ||
          (own.digest != 0 &&
           std::ranges::count(others, own.digest, &TensorValue::digest) > 0))
        continue;
      std::pair<Distance, Tensor> best = {{.relative = 0.25}, {}};
      std::set<uint64_t> seen;
      for (TensorValue& other : others) {
        if (stored_elements(other) != size || !is_float(other.dtype) ||
            !other.absent.empty() ||
            (other.digest != 0 && !seen.insert(other.digest).second))
          continue;
        for (const Tensor& reading : readings_as(loaded(own), loaded(other))) {
          const Distance distance = distance_between(own.data, reading);
          if (distance.relative < best.first.relative)
            best = {distance, reading};
        }
      }
      const auto& [distance, reading] = best;
      has_strange_leaf_ |= !reading.defined() || distance.differing > 0;
      if (!reading.defined()) continue;
      const bool is_cast = distance.differing == 0 ||
                           distance.largest_relative <=
                               rounding_between(own.dtype, reading.dtype());
      if (!is_cast && takes_near)
        changed = fmt::format("`{}` {}", name, describe(distance));
      if (is_cast || takes_near) own = TensorValue::of(reading);
    }
    return changed;
  }

  // Judges each candidate as the output of the way's graph. Nothing if the
  // oracle cannot evaluate that.
  std::optional<Judgement> judge_by(Way& way, const Tensors& candidates,
                                    Effort effort, bool is_first) {
    Slice& slice = way.slice;
    const DType own = slice.dtype_of(way.value);
    const DType dtype = is_float(own) ? candidates[0].dtype() : own;
    if (dtype != own)
      way.value = slice.add_node("aten._to_copy.default",
                                 {{"self", {way.value}}}, dtype);
    SimulationRequest request{slice.graph, slice.inputs, {}, {}, effort};
    Call context;
    context.arguments = slice.inputs;
    Arguments outputs;
    for (const Tensor& candidate : candidates) {
      request.outputs.push_back({way.value, dtype, candidate.to(dtype)});
      outputs.push_back(
          {"value", {TensorValue::of(request.outputs.back().actual)}});
    }
    context.arguments.push_back(outputs[0]);
    request.conditions.narrow = narrow_type_of(context);
    request.conditions.allows_rewrites = true;
    try {
      for_each_tensor(slice.inputs, loaded);
      const Estimates expected =
          verifier_.simulate(std::move(request), device_, numerics_).outputs;
      if (!expected[0].value.defined() ||
          expected[0].shape() != candidates[0].shape())
        throw Unsupported("other inputs give it another shape");
      Judgement judgement = judge({Method::kGraph, expected}, outputs);
      if (is_first) exact_ = expected[0].value;
      if (is_first || judgement.verdict != Verdict::kFail)
        rate(expected[0], candidates[0], judgement.verdict == Verdict::kFail);
      if (is_first && judgement.mismatch)
        meeting_.ratio = judgement.mismatch->ratio;
      return judgement;
    } catch (const DamagedData&) {
      throw;
    } catch (const Error& error) {
      if (obstacle_.empty()) obstacle_ = error.what();
      return std::nullopt;
    }
  }

  // A value that passes is rated by the element of each row that is furthest
  // off.
  void rate(const Estimate& expected, const Tensor& actual, bool has_failed) {
    if (!is_float(actual.dtype())) return;
    const Tensor x = actual.to(DType::kF64);
    const Tensor y = expected.value.to(DType::kF64);
    const auto error_at = [&](int64_t i) {
      const double truth = y.data<double>()[i];
      return std::abs(x.data<double>()[i] - truth) -
             unit_roundoff(actual.dtype()) * std::abs(truth);
    };
    const std::vector<TokenPair> tokens = tokens_at(junction_);
    const int64_t length = x.rank() > 0 ? x.dim(-1) : 1;
    meeting_.ratio = 0;
    meeting_.token.reset();
    for (int64_t row = 0; row < x.numel() / length; ++row) {
      double ratio = 0;
      double largest = 0;
      for (int64_t i = row * length; i < (row + 1) * length; ++i) {
        const double error = error_at(i);
        if (!(error > (has_failed ? 0 : largest))) continue;
        largest = error;
        const double budget =
            expected.budget.is_exact() ? 0 : expected.budget.at(i);
        if (budget >= 0) ratio = std::max(ratio, error / budget);
      }
      meeting_.ratio =
          std::max(*meeting_.ratio, has_failed ? ratio : std::min(ratio, 1.0));
      if (has_failed && ratio > 1 && !tokens.empty() &&
          (!meeting_.token || tokens[row].position < meeting_.token->position))
        meeting_.token = tokens[row];
    }
  }

  // Returns whether it settles the matter.
  bool take(const std::optional<Judgement>& judgement, Effort effort) {
    if (!judgement ||
        (effort == Effort::kQuick && judgement->verdict != Verdict::kPass))
      return false;
    if (judgement->verdict == Verdict::kFail) {
      if (meeting_.finding == Finding::kNoReference)
        meeting_.reason = judgement->reason;
      meeting_.finding = Finding::kDisagrees;
      return false;
    }
    meeting_.finding = judgement->verdict == Verdict::kUnchecked
                           ? Finding::kUndecided
                           : Finding::kAgrees;
    meeting_.reason = judgement->reason;
    return true;
  }

  void decide() {
    for (const size_t one : {0, 1}) {
      for (const int64_t entry : junction_.behind.at(one))
        numerics_ =
            numerics_.with(plan_.outlines.at(one)->entries[entry].numerics);
    }
    for (const std::string& device :
         {tensor_at(*plan_.outlines.at(side(0)), junction_.reference).device,
          tensor_at(*plan_.outlines.at(side(1)), junction_.pieces[0].spot)
              .device}) {
      if (device != "cpu") device_ = device;
    }
    meeting_.finding = Finding::kNoReference;
    std::optional<Way> crossed = way_of(0, true);
    if (crossed) adopt_weights(*crossed, 0, false);
    if (crossed && is_recorded_value(*crossed) && decide_for_data()) return;
    if (crossed && take(judge_by(*crossed, {values_[1]}, Effort::kQuick, true),
                        Effort::kQuick))
      return;
    if (exact_.defined()) {
      // The other run may round more often than the reference's graph does. It
      // is right if the reference's exact value is within its own rounding.
      std::optional<Way> own = way_of(1, false);
      const std::optional<Judgement> lenient =
          own ? judge_by(*own, {values_[1], exact_}, Effort::kUntilClear, false)
              : std::nullopt;
      if (take(lenient, Effort::kQuick) ||
          take(judge_by(*crossed, {values_[1]}, Effort::kUntilClear, true),
               Effort::kUntilClear) ||
          take(lenient, Effort::kUntilClear))
        return;
    }
    // The reference run may be the one with a kernel that has no formula, or
    // that the tape does not show.
    const bool is_explained = exact_.defined() && !has_strange_leaf_;
    std::optional<Way> reverse =
        plan_.pairs_rows || is_explained ? std::nullopt : way_of(1, true);
    if (reverse) adopt_weights(*reverse, 1, false);
    if (reverse && take(judge_by(*reverse, {values_[0]}, Effort::kUntilClear,
                                 !exact_.defined()),
                        Effort::kUntilClear))
      return;
    if (meeting_.finding == Finding::kNoReference)
      meeting_.reason = obstacle_;
    else if (crossed)
      blame_weights(*crossed, 0);
    else if (reverse)
      blame_weights(*reverse, 1);
  }

  // `role` is that of the run that is not quantised.
  void measure_loss(size_t role) {
    meeting_.finding = Finding::kQuantised;
    std::optional<Way> way =
        role == 1 && plan_.pairs_rows ? std::nullopt : way_of(role, true);
    if (!way) return;
    try {
      for_each_tensor(way->slice.inputs, loaded);
      const Tensor exact = verifier_
                               .simulate({way->slice.graph,
                                          way->slice.inputs,
                                          {{way->value}},
                                          {},
                                          Effort::kValuesOnly},
                                         device_, {})
                               .outputs.at(0)
                               .value;
      const Tensor& quantised = values_.at(1 - role);
      if (exact.defined() && exact.shape() == quantised.shape())
        meeting_.loss = distance_between(exact, quantised).relative;
    } catch (const Unsupported&) {
      // Then only the distance between the runs is known.
    }
  }

  static bool is_recorded_value(const Way& way) {
    return !way.slice.computes && !way.slice.leaves.empty();
  }

  // No call of either run made it, so it is data, or comes from unseen kernels.
  bool decide_for_data() {
    const std::optional<Way> other = way_of(1, false);
    if (!other || !is_recorded_value(*other)) return false;
    meeting_.reason = "no recorded call made it";
    if (values_[0].dtype() != values_[1].dtype() &&
        meeting_.distance.largest_relative <= 1.01 * meeting_.unit) {
      meeting_.finding = Finding::kAgrees;
    } else if (!plan_.pairs_rows) {
      meeting_.finding = Finding::kOtherData;
      meeting_.reason = junction_.name + " " + describe(meeting_.distance);
    }
    return true;
  }

  void blame_weights(Way& way, size_t role) {
    const std::string changed = adopt_weights(way, role, true);
    const std::optional<Judgement> judgement =
        changed.empty()
            ? std::nullopt
            : judge_by(way, {values_.at(1 - role)}, Effort::kUntilClear, false);
    if (!judgement || judgement->verdict == Verdict::kFail) return;
    meeting_.finding = Finding::kOtherData;
    meeting_.reason = changed;
  }

  void measure_rows() {
    constexpr int64_t kMostRows = 512;
    const int64_t count = values_[0].rank() == 3
                              ? values_[0].dim(0) * values_[0].dim(1)
                          : values_[0].rank() > 1 ? values_[0].dim(0)
                                                  : 1;
    const std::array rows = {as_rows(values_[0], count),
                             as_rows(values_[1], count)};
    for (int64_t row = 0; row < std::min(count, kMostRows); ++row)
      meeting_.row_distances.push_back(
          distance_between(rows[0].select(0, row), rows[1].select(0, row))
              .relative);
  }

  const Plan& plan_;
  const Junction& junction_;
  Verifier& verifier_;
  std::array<Tensor, 2> values_;
  Numerics numerics_;
  std::string device_ = "cpu";
  Tensor exact_;
  bool has_strange_leaf_ = false;  // One that the other run does not read.
  std::string obstacle_;
  Meeting meeting_;
};

}  // namespace

std::array<Tensor, 2> values_at(const Plan& plan, const Junction& junction) {
  const Outline& other = *plan.outlines.at(1 - plan.reference);
  const Tensor own =
      elements_at(*plan.outlines.at(plan.reference), junction.reference);
  if (junction.row_count == 0)
    return {own, elements_at(other, junction.pieces[0].spot)};
  const Tensor own_rows = as_rows(own, junction.row_count);
  const Shape shape = {std::ssize(tokens_at(junction)), own_rows.dim(1)};
  std::array<Tensor, 2> values = {Tensor::empty(own.dtype(), shape), {}};
  int64_t next = 0;
  for (const Piece& piece : junction.pieces) {
    const Tensor rows =
        as_rows(elements_at(other, piece.spot), piece.row_count);
    if (!values[1].defined()) values[1] = Tensor::empty(rows.dtype(), shape);
    for (const TokenPair& token : piece.tokens) {
      values[0].select(0, next).copy_from(own_rows.select(0, token.rows[0]));
      values[1].select(0, next++).copy_from(rows.select(0, token.rows[1]));
    }
  }
  return values;
}

Meeting meet(const Plan& plan, const Junction& junction, Verifier& verifier) {
  try {
    return Meeter(plan, junction, verifier).run();
  } catch (const Unsupported& error) {
    return {Finding::kUndecided, error.what()};
  } catch (const DamagedData& error) {
    return {Finding::kDamaged, error.what()};
  }
}

}  // namespace optape
