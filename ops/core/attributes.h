// A node's attributes, free of TensorFlow so that they can also travel through XLA.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace flowops {

class Attributes {
 public:
  void SetInts(const std::string& name, std::vector<int64_t> values);
  void SetFloat(const std::string& name, float value);
  void SetString(const std::string& name, const std::string& value);

  bool Bool(const char* name) const;
  float Float(const char* name) const;
  std::string String(const char* name) const;
  // These refuse values outside [low, high]. A pair is (vertical, horizontal).
  int Int(const char* name, int low, int high) const;
  std::array<int, 2> Pair(const char* name, int low, int high) const;

  // Digits, letters, underscores and signs only, so that it needs no escaping.
  std::string Encode() const;
  static Attributes Decode(const std::string& text);

 private:
  std::map<std::string, std::vector<int64_t>> values_;  // floats as bits, strings as characters
};

}  // namespace flowops
