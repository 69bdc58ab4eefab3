// A tree of named values, in which specs, options and requests cross from JavaScript.
#pragma once
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "device/weights/weight_type.h"

namespace rekindle {

// A template, so that Value's inline functions find its members complete, as Clang requires.
template <class T>
struct Named {
  std::string name;
  T value;
};

class Value {
 public:
  using Member = Named<Value>;
  using List = std::vector<Value>;
  using Object = std::vector<Member>;
  using Words = std::vector<uint32_t>;

  Value() = default;
  // NOLINTBEGIN(*-explicit-*): a spec is written as nested literals
  Value(bool flag) : content_(flag) {}
  Value(int number) : content_(static_cast<double>(number)) {}
  Value(double number) : content_(number) {}
  Value(uint64_t bits) : content_(bits) {}
  Value(const char* text) : content_(std::string(text)) {}
  Value(std::string text) : content_(std::move(text)) {}
  Value(Words words) : content_(std::move(words)) {}
  Value(MatrixSource tensor) : content_(std::move(tensor)) {}
  Value(List items);
  Value(std::initializer_list<Member> members);
  // NOLINTEND(*-explicit-*)
  static Value object();

  [[nodiscard]] bool present() const { return !std::holds_alternative<std::monostate>(content_); }
  // Null if it holds something else.
  template <class T>
  [[nodiscard]] const T* get_if() const {
    return std::get_if<T>(&content_);
  }
  template <class T>
  T& get() {
    return std::get<T>(content_);
  }

  // Null if there is none.
  [[nodiscard]] const Value* find(std::string_view name) const;
  // Adds the member if there is none.
  Value& operator[](std::string_view name);

 private:
  std::variant<std::monostate, bool, double, uint64_t, std::string, Words, MatrixSource, List, Object> content_;
};

}  // namespace rekindle
