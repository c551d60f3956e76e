#include "tools/compile_trace/pages/export_problems.h"

#include <fmt/core.h>
#include "report/template.h"
#include "tools/compile_trace/assets.h"

namespace optape {

std::optional<ExportProblems::Problem> ExportProblems::add(
    const Record& record) {
  const Json& metadata = record.metadata();
  const std::string& kind = record.kind;
  if (kind == "expression_created" || kind == "create_unbacked_symbol") {
    const bool is_symbol = kind == "create_unbacked_symbol";
    const Stack stack = reader_.stack_of(member(metadata, "user_stack"));
    Expression expression{text_at(metadata, is_symbol ? "symbol" : "result"),
                          stack.empty() ? Frame() : stack.back()};
    for (const std::string& id : words_of(member(metadata, "argument_ids")))
      expression.arguments.push_back(parse_integer(id).value_or(0));
    expressions_[integer_at(metadata, is_symbol ? "node_id" : "result_id")] =
        std::move(expression);
  } else if (kind == "guard_added" && text_at(metadata, "prefix") == "eval") {
    return with_expression(metadata, "Guard Evaluated",
                           "The program was specialised on this expression, "
                           "which its dynamic shapes may not allow.");
  } else if (kind == "propagate_real_tensors_provenance") {
    return with_expression(
        metadata, "Data Dependent Error",
        fmt::format("This expression depends on data. It was taken as {}, and "
                    "the graph asserts that.",
                    text_at(metadata, "result")));
  } else if (kind == "missing_fake_kernel") {
    return Problem{{"export", "Missing Fake Kernel: " + text_at(metadata, "op"),
                    "Give the operator one with torch.library.register_fake."},
                   ""};
  } else if (kind == "mismatched_fake_kernel") {
    return Problem{
        {"export", "Mismatched Fake Kernel: " + text_at(metadata, "op"),
         text_at(metadata, "reason")},
        ""};
  }
  return std::nullopt;
}

ExportProblems::Problem ExportProblems::with_expression(
    const Json& metadata, const std::string& reason,
    const std::string& detail) const {
  const std::string expression = text_at(metadata, "expr");
  const Stack user = reader_.stack_of(member(metadata, "user_stack"));
  const Json& frame = member(metadata, "frame_locals");
  std::set<int64_t> seen;
  return {
      {"export", reason + ": " + expression, detail,
       user.empty() ? Frame() : user.back()},
      render(
          assets::expression_html,
          {{"expression", expression},
           {"detail", detail},
           {"user_stack", stacks_.stack(user, "../")},
           {"locals", members_html("Locals", member(frame, "locals"))},
           {"symbols", members_html("Symbols", member(frame, "symbols"))},
           {"origin", tree_html(integer_at(metadata, "expr_node_id"), seen, 0)},
           {"stack", stacks_.stack(reader_.stack_of(member(metadata, "stack")),
                                   "../")}})};
}

std::string ExportProblems::tree_html(int64_t node, std::set<int64_t>& seen,
                                      int depth) const {
  constexpr int kDeepest = 100;
  const auto found = expressions_.find(node);
  if (found == expressions_.end() || depth > kDeepest) return "";
  const Expression& expression = found->second;
  Json frame = stacks_.frame(expression.place, "../");
  frame["expression"] = expression.text;
  std::string html;
  if (seen.insert(node).second) {
    for (const int64_t argument : expression.arguments)
      html += tree_html(argument, seen, depth + 1);
  }
  return render(assets::stack_html,
                {{"frames", Json::array({frame})}, {"nested", html}});
}

}  // namespace optape
