// Shapes, possibly with unknown parts, and the errors that name what is wrong with one.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace flowops {

constexpr int64_t kUnknown = -1;

// Together these let a kernel index with `int`. The adapters enforce the first on every tensor.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxSide = int64_t{1} << 24;

// Reaches the user as TensorFlow's InvalidArgumentError, or as a ValueError while tracing.
struct InvalidArgument : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct Shape {
  Shape() : known_rank(false) {}
  Shape(std::initializer_list<int64_t> sizes) : dims(sizes) {}
  explicit Shape(std::vector<int64_t> sizes) : dims(std::move(sizes)) {}

  int rank() const { return static_cast<int>(dims.size()); }
  int64_t operator[](int axis) const { return dims[axis]; }
  // kUnknown if any part is; saturates above kMaxElements.
  int64_t elements() const;

  std::vector<int64_t> dims;
  bool known_rank = true;
};

using Shapes = std::vector<Shape>;

std::string ToString(const Shape& shape);
inline std::string ToString(int64_t number) { return std::to_string(number); }
inline std::string ToString(const std::string& text) { return text; }

// Throws InvalidArgument with `parts` (text, integers and shapes) joined.
template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw InvalidArgument((ToString(parts) + ...));
}

// What `got` and `want` know between them. Refuses a conflict, spelling `want` as `layout`.
Shape Match(const char* name, const Shape& got, const char* layout, const Shape& want);

// Matches [N, H, W, C] and enforces kMaxSide.
Shape MatchImage(const char* name, const Shape& got);

// Enforces kMaxElements.
void CheckSize(const std::string& name, const Shape& shape);

// The output shape of a gradient: its input's if it is wanted, and otherwise empty.
inline Shape ShapeIfWanted(bool wanted, const Shape& shape) { return wanted ? shape : Shape{0}; }

}  // namespace flowops
