#include "model/spec/value.h"

#include <algorithm>

namespace rekindle {

Value::Value(List items) : content_(std::move(items)) {}
Value::Value(std::initializer_list<Member> members) : content_(Object(members)) {}

Value Value::object() {
  Value empty;
  empty.content_ = Object();
  return empty;
}

const Value* Value::find(std::string_view name) const {
  const Object* members = get_if<Object>();
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::find(*members, name, &Member::name);
  return found != members->end() ? &found->value : nullptr;
}

Value& Value::operator[](std::string_view name) {
  Object& members = get<Object>();
  const auto found = std::ranges::find(members, name, &Member::name);
  return found != members.end() ? found->value : members.emplace_back(Member{std::string(name), {}}).value;
}

}  // namespace rekindle
