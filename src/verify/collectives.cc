#include "verify/collectives.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "verify/verifier.h"

namespace optape {
namespace {

template <typename T>
const T& field(const Call& call, std::string_view name) {
  const Value* value = find_argument(call.arguments, name);
  if (value == nullptr || value->get_if<T>() == nullptr)
    throw InvalidCall("a collective lacks its `{}`", name);
  return *value->get_if<T>();
}

Shape numbers_in(const Call& call, std::string_view name) {
  Shape numbers;
  for (const Value& item : field<List>(call, name)) {
    if (const auto* number = item.get_if<int64_t>()) numbers.push_back(*number);
  }
  return numbers;
}

bool has_data(const Call& call) {
  return call.role == Role::kCollective && call.origin.rank &&
         find_argument(call.arguments, "group.turn") != nullptr;
}

// Equal on all members of a group, for one collective.
std::string meeting_of(const Call& call) {
  std::string key;
  for (const Argument& argument : with_prefix(call.arguments, "group."))
    key += to_string(argument.value);
  return key + call.op;
}

Tensor sent_by(const Call& call, size_t place) {
  const List& sent = field<List>(call, "sent");
  Tensor tensor = place < sent.size() ? elements_of(sent[place]) : Tensor();
  if (!tensor.defined())
    throw Unsupported("what rank {} sent is not on the tape",
                      *call.origin.rank);
  return tensor;
}

Tensor flat(const Tensor& tensor) { return tensor.reshape({tensor.numel()}); }

// The rows that go to one of `count` members. No splits mean equal ones.
Tensor share_of(const Tensor& whole, const Shape& splits, int64_t member,
                int64_t count) {
  if (splits.empty())
    return flat(whole).narrow(0, whole.numel() / count * member,
                              whole.numel() / count);
  if (std::ssize(splits) != count)
    throw InvalidCall("its splits do not fit its group");
  return flat(whole.narrow(
      0, std::reduce(splits.begin(), splits.begin() + member), splits[member]));
}

Estimate concatenated(const Tensors& parts) {
  int64_t total = 0;
  for (const Tensor& part : parts) total += part.numel();
  const Tensor whole = Tensor::empty(parts[0].dtype(), {total});
  int64_t at = 0;
  for (const Tensor& part : parts) {
    whole.narrow(0, at, part.numel()).copy_from(flat(part));
    at += part.numel();
  }
  return Estimate::exact(whole);
}

template <typename Number>
std::function<Number(Number, Number)> combiner(const std::string& reduction) {
  if (reduction == "sum" || reduction == "avg") return std::plus<Number>();
  if (reduction == "product") return std::multiplies<Number>();
  if (reduction == "min")
    return [](Number a, Number b) { return std::min(a, b); };
  if (reduction == "max")
    return [](Number a, Number b) { return std::max(a, b); };
  throw Unsupported("the oracle does not model the reduction `{}`", reduction);
}

Estimate reduced_integers(const Tensors& terms, const std::string& reduction) {
  if (reduction == "avg" || terms[0].dtype() == DType::kBool)
    throw Unsupported("back ends differ in this reduction of {}",
                      name_of(terms[0].dtype()));
  const auto ordered = combiner<int64_t>(reduction);
  const auto wrapping = combiner<uint64_t>(reduction);
  const bool compares = reduction == "min" || reduction == "max";
  const Tensor result = terms[0].to(DType::kI64).clone();
  for (const Tensor& term : std::span(terms).subspan(1)) {
    for (int64_t i = 0; i < result.numel(); ++i) {
      int64_t& total = result.data<int64_t>()[i];
      total = compares
                  ? ordered(total, term.integer_at(i))
                  : static_cast<int64_t>(wrapping(total, term.integer_at(i)));
    }
  }
  return Estimate::exact(result.to(terms[0].dtype()));
}

// A ring stores each partial result in the tensors' own type, in any order.
Estimate reduced(const Tensors& terms, const std::string& reduction) {
  const DType dtype = terms[0].dtype();
  for (const Tensor& term : terms) {
    if (term.numel() != terms[0].numel() || term.dtype() != dtype)
      throw InvalidCall("its ranks sent tensors of different sizes or types");
  }
  if (is_integral(dtype)) return reduced_integers(terms, reduction);
  if (!is_float(dtype))
    throw Unsupported("the oracle does not reduce {}", name_of(dtype));
  const auto combine = combiner<double>(reduction);
  const auto count = static_cast<double>(terms.size());
  const double scale = reduction == "avg" ? 1 / count : 1;
  const Tensor value = flat(terms[0]).to(DType::kF64).clone();
  const std::span totals(value.data<double>(), value.numel());
  for (const Tensor& term : std::span(terms).subspan(1)) {
    const Tensor wide = term.to(DType::kF64);
    for (size_t i = 0; i < totals.size(); ++i)
      totals[i] = combine(totals[i], wide.data<double>()[i]);
  }
  for (double& total : totals) total *= scale;
  const bool compares = reduction == "min" || reduction == "max";
  const double roundings = compares ? 0 : count - (reduction == "avg" ? 0 : 1);
  const auto budget = [=, is_product = reduction == "product"](
                          int64_t i, double /*enough*/) {
    double size = is_product ? 1 : 0;
    for (const Tensor& term : terms)
      size = is_product ? size * std::abs(term.at(i))
                        : size + std::abs(term.at(i));
    if (std::isnan(size)
            ? compares
            : !compares && std::isfinite(size) && size > info(dtype).max)
      return Budget::kUndecided;
    const double least = std::ldexp(1.0, info(dtype).min_exponent);
    return std::isfinite(size) ? 1.01 * roundings * unit_roundoff(dtype) *
                                     std::max(size * scale, least)
                               : 0;
  };
  return {value, dtype, Budget::by_element(0, budget)};
}

// What `call` should have received as its output number `place`, flat. Each
// collective comes in a form with a list of tensors, and one with one tensor.
Estimate expected_of(const Call& call, const std::vector<Call>& peers,
                     size_t place) {
  const auto& kind = field<std::string>(call, "kind");
  const int64_t count = std::ssize(peers);
  const int64_t own =
      std::ranges::find(peers, call.id, &Call::id) - peers.begin();
  const size_t sent = field<List>(call, "sent").size();
  const bool is_one_for_one = sent == call.outcome.results.size();
  const auto from_each = [&](const auto& part) {
    Tensors parts;
    for (const Call& peer : peers) parts.push_back(part(peer));
    return parts;
  };
  const auto same_place = [&](const Call& peer) {
    return sent_by(peer, place);
  };
  const auto own_share = [&](const Call& peer) {
    return share_of(sent_by(peer, place), numbers_in(peer, "splits"), own,
                    count);
  };
  const auto own_tensor = [&](const Call& peer) { return sent_by(peer, own); };
  if (kind == "broadcast")
    return concatenated(
        {sent_by(peers.at(field<int64_t>(call, "root")), place)});
  if (kind == "all_gather")
    return concatenated(is_one_for_one ? from_each(same_place)
                                       : Tensors{sent_by(peers.at(place), 0)});
  if (kind == "all_to_all")
    return concatenated(sent == 1 ? from_each(own_share)
                                  : Tensors{own_tensor(peers.at(place))});
  const auto& reduction = field<std::string>(call, "reduction");
  if (kind == "all_reduce") return reduced(from_each(same_place), reduction);
  if (kind == "reduce_scatter")
    return reduced(
        is_one_for_one ? from_each(own_share) : from_each(own_tensor),
        reduction);
  throw Unsupported("the oracle does not model the collective `{}`", kind);
}

}  // namespace

std::vector<Call> Collectives::peers_of(const Call& call) const {
  std::call_once(is_indexed_, [&] {
    for (int64_t i = 0; i < source_.size(); ++i) {
      if (const Call other = source_.call(i); has_data(other))
        indices_[meeting_of(other)][*other.origin.rank].push_back(i);
    }
  });
  // A tape may hold several launches, whose groups have the same names.
  const std::map<int64_t, Shape>& ranks = indices_.at(meeting_of(call));
  const Shape& own = ranks.at(*call.origin.rank);
  const int64_t repeat =
      std::ranges::find(own, source_.find(call.id)) - own.begin();
  std::vector<Call> peers;
  for (const int64_t rank : numbers_in(call, "group.members")) {
    if (!ranks.contains(rank) || ranks.at(rank).size() != own.size())
      throw Unsupported("the call of rank {} is not on the tape", rank);
    load_inputs(peers.emplace_back(source_.call(ranks.at(rank).at(repeat))));
  }
  if (std::ranges::count(peers, call.id, &Call::id) == 0)
    throw InvalidCall("its rank is no member of its group");
  return peers;
}

std::optional<Judgement> Collectives::judge(const Call& recorded) const {
  if (!has_data(recorded)) return std::nullopt;
  Call call = recorded;
  if (std::optional<Judgement> obstacle = Verifier::prepare_outcome(call))
    return obstacle;
  const auto without = [](Verdict verdict, const std::exception& error) {
    return Judgement::without_method(verdict, error.what());
  };
  try {
    const std::vector<Call> peers = peers_of(call);
    const Arguments outputs = call.outcome.outputs();
    Reference reference{Method::kOracle, {}};
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor actual = elements_of(outputs[i].value);
      if (!actual.defined())
        throw Unsupported("what it received is not on the tape");
      reference.outputs.push_back(
          expected_of(call, peers, i).reshape(actual.shape()));
    }
    return optape::judge(reference, outputs);
  } catch (const Unsupported& error) {
    return without(Verdict::kUnchecked, error);
  } catch (const DamagedData& error) {
    return without(Verdict::kIncomplete, error);
  } catch (const std::exception& error) {
    return without(Verdict::kError, error);
  }
}

}  // namespace optape
