#pragma once

#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"
#include "core/text.h"

// The types, shapes and schedules of IREE's generator of October 2024.

namespace optape {

struct SuiteType {
  std::string name;
  DType dtype;
  Words accumulators;  // That can be run. The first is the default.
  int64_t reach;       // Of IREE's random integers.
};

struct MatmulShape {
  int64_t m;
  int64_t k;
  int64_t n;
  bool accumulates = false;

  bool operator==(const MatmulShape&) const = default;
};

struct ShapeSet {
  std::string name;
  std::vector<MatmulShape> shapes;
  Words dynamicities;
};

// A matrix instruction of a GPU.
struct Intrinsic {
  std::string accumulator;
  Shape size;  // M, N, K
  std::string input;
};

// One compilation info.
struct GpuSchedule {
  std::string input;  // The one type that it is for, or nothing.
  Shape workgroup;
  std::vector<Shape> levels;  // Tile sizes, from the outermost.
  Intrinsic intrinsic = {};
  Shape subgroups = {};  // Along M and N.

  bool has_intrinsic() const { return !subgroups.empty(); }
  // M, N and K of a workgroup.
  Shape tile() const;
};

struct Collection {
  std::string name;
  std::string name_in_functions;
  std::string pipeline_2024;
  std::string pipeline;  // Empty where IREE has removed it.
  std::vector<GpuSchedule> schedules;
  int64_t pipeline_depth = 0;
  // For intrinsics.
  int64_t subgroup_size = 0;
  std::string family_2024 = {};
  std::string family = {};
};

const std::vector<SuiteType>& suite_types();
const std::vector<ShapeSet>& shape_sets();
const std::vector<Collection>& collections();

template <typename Row>
Words names_in(const std::vector<Row>& table) {
  Words names;
  names.reserve(table.size());
  for (const Row& row : table) names.push_back(row.name);
  return names;
}

}  // namespace optape
