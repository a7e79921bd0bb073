#include "core/attributes.h"

#include <cstring>
#include <sstream>

#include "core/shape.h"

namespace flowops {

void Attributes::SetInts(const std::string& name, std::vector<int64_t> values) {
  values_[name] = std::move(values);
}

void Attributes::SetFloat(const std::string& name, float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  values_[name] = {bits};
}

void Attributes::SetString(const std::string& name, const std::string& value) {
  values_[name].assign(value.begin(), value.end());
}

bool Attributes::Bool(const char* name) const { return values_.at(name).at(0) != 0; }

float Attributes::Float(const char* name) const {
  const auto bits = static_cast<uint32_t>(values_.at(name).at(0));
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

std::string Attributes::String(const char* name) const {
  const std::vector<int64_t>& characters = values_.at(name);
  return std::string(characters.begin(), characters.end());
}

static int InRange(const char* name, int64_t value, int low, int high) {
  if (value < low || value > high) {
    Refuse(name, " must be between ", low, " and ", high, ", got ", value);
  }
  return static_cast<int>(value);
}

int Attributes::Int(const char* name, int low, int high) const {
  return InRange(name, values_.at(name).at(0), low, high);
}

std::array<int, 2> Attributes::Pair(const char* name, int low, int high) const {
  const std::vector<int64_t>& pair = values_.at(name);
  if (pair.size() != 2) {
    Refuse(name, " must be a (vertical, horizontal) pair, got ", pair.size(), " values");
  }
  return {InRange(name, pair[0], low, high), InRange(name, pair[1], low, high)};
}

std::string Attributes::Encode() const {
  std::string text;
  for (const auto& [name, values] : values_) {
    text += name + " " + std::to_string(values.size()) + " ";
    for (int64_t value : values) text += std::to_string(value) + " ";
  }
  return text;
}

Attributes Attributes::Decode(const std::string& text) {
  Attributes attributes;
  std::istringstream words(text);
  std::string name;
  for (size_t count; words >> name >> count;) {
    std::vector<int64_t>& values = attributes.values_[name];
    values.resize(count);
    for (int64_t& value : values) words >> value;
  }
  return attributes;
}

}  // namespace flowops
