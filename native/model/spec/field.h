// Reads a Value by name. Every error says which field is wrong.
#pragma once
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <unordered_set>

#include "model/spec/value.h"

namespace rekindle {

class Field {
 public:
  // The value must outlive this field and those that come from it.
  Field(const Value& value, std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool present() const { return value_->present(); }
  template <class T>
  [[nodiscard]] bool holds() const {
    return value_->get_if<T>() != nullptr;
  }

  Field operator[](std::string_view name) const;
  // None if the field is absent.
  [[nodiscard]] std::vector<Field> items() const;
  [[nodiscard]] const MatrixSource& tensor() const { return content<MatrixSource>("a tensor"); }

  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return content<T>("a boolean");
    } else if constexpr (std::is_same_v<T, std::string>) {
      return content<T>("a string");
    } else if constexpr (std::is_same_v<T, uint64_t>) {
      return content<T>("a bigint");
    } else if constexpr (std::is_same_v<T, Value::Words>) {
      return content<T>("an array of 32-bit integers");
    } else {
      const double number = content<double>("a number");
      const double most = std::min<double>(std::numeric_limits<T>::max(), std::is_integral_v<T> ? 0x1p53 : INFINITY);
      require(std::abs(number) <= most && (!std::is_integral_v<T> || number == std::floor(number)),
              "a number in range");
      return static_cast<T>(number);
    }
  }

  template <class T>
  [[nodiscard]] T value_or(T absent) const {
    return present() ? as<T>() : std::move(absent);
  }
  // Leaves the default in place if the field is absent.
  template <class T>
  void read(T& out) const {
    out = value_or(out);
  }
  // For counts and limits, where any huge value means the same.
  void read_limit(int& out) const;

  [[nodiscard]] int integer(int least, int most) const;
  // The index of this text among the choices.
  [[nodiscard]] size_t choice(std::initializer_list<std::string_view> choices) const;

  template <class T>
  [[nodiscard]] std::vector<T> list() const {
    std::vector<T> values;
    for (const Field& item : items()) values.push_back(item.as<T>());
    return values;
  }

  // Throws "PATH must be WANTED".
  void require(bool holds, const std::string& wanted) const;
  // Throws if a field below this one was never asked for: the engine would run another network than was described.
  void require_all_read() const;

 private:
  Field(const Field& parent, const Value& value, std::string path)
      : value_(&value), path_(std::move(path)), read_(parent.read_) {}

  template <class T>
  const T& content(const char* wanted) const {
    require(holds<T>(), wanted);
    return *value_->get_if<T>();
  }

  const Value* value_;
  std::string path_;
  std::shared_ptr<std::unordered_set<const Value*>> read_;
};

}  // namespace rekindle
