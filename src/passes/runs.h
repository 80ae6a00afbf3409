// Runs of consecutive elements, as one vector value. An element may itself be a vector.
#pragma once

#include "ir/make.h"

namespace tilewright::passes {

inline ir::Type run_of(ir::Type element, int count) { return element.with_lanes(element.lanes * count); }

inline ir::Expr joined(const std::vector<ir::Expr>& elements) {
  if (elements.size() == 1) return elements.front();
  std::vector<ir::Expr> lanes;
  for (const ir::Expr& element : elements) {
    for (int lane = 0; lane < element.type().lanes; ++lane) lanes.push_back(ir::lane(element, lane));
  }
  return ir::make_vector(std::move(lanes));
}

inline ir::Expr repeated(const ir::Expr& element, int count) { return joined(std::vector(count, element)); }

inline ir::Expr element_of(const ir::Expr& run, ir::Type element, int index) {
  std::vector<ir::Expr> lanes(element.lanes);
  for (int lane = 0; lane < element.lanes; ++lane) lanes[lane] = ir::lane(run, index * element.lanes + lane);
  return ir::make_vector(std::move(lanes));
}

}  // namespace tilewright::passes
