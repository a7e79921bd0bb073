#include "core/shape.h"

#include <algorithm>

namespace flowops {

int64_t Shape::elements() const {
  if (!known_rank) return kUnknown;
  int64_t count = 1;
  for (int64_t size : dims) {
    if (size == kUnknown) return kUnknown;
    count = std::min(count * std::min(size, kMaxElements + 1), kMaxElements + 1);
  }
  return count;
}

std::string ToString(const Shape& shape) {
  std::string text;
  for (int64_t size : shape.dims) {
    text += (text.empty() ? "" : ", ") + (size == kUnknown ? "?" : std::to_string(size));
  }
  return "[" + (shape.known_rank ? text : "...") + "]";
}

Shape Match(const char* name, const Shape& got, const char* layout, const Shape& want) {
  CheckSize(name, got);
  if (!got.known_rank) return want;
  if (!want.known_rank) return got;
  Shape merged = want;
  bool agrees = got.rank() == want.rank();
  for (int axis = 0; agrees && axis < got.rank(); ++axis) {
    agrees = got[axis] == kUnknown || want[axis] == kUnknown || got[axis] == want[axis];
    merged.dims[axis] = std::max(got[axis], want[axis]);
  }
  if (!agrees) {
    const bool has_sizes = std::count(want.dims.begin(), want.dims.end(), kUnknown) < want.rank();
    Refuse(name, " must have shape ", layout, has_sizes ? " = " + ToString(want) : "", ", got ",
           got);
  }
  return merged;
}

Shape MatchImage(const char* name, const Shape& got) {
  const Shape image = Match(name, got, "[N, H, W, C]", {kUnknown, kUnknown, kUnknown, kUnknown});
  if (std::max(image[1], image[2]) > kMaxSide) {
    Refuse(name, " may be at most ", kMaxSide, " pixels high and wide, got ", image);
  }
  return image;
}

void CheckSize(const std::string& name, const Shape& shape) {
  int64_t largest = shape.elements();
  for (int64_t size : shape.dims) largest = std::max(largest, size);
  if (largest > kMaxElements) {
    Refuse(name, " may hold at most ", kMaxElements, " elements, got shape ", shape);
  }
}

}  // namespace flowops
