#include "model/spec/field.h"

#include <stdexcept>

namespace rekindle {

Field::Field(const Value& value, std::string path)
    : value_(&value), path_(std::move(path)), read_(std::make_shared<std::unordered_set<const Value*>>()) {}

Field Field::operator[](std::string_view name) const {
  static const Value kAbsent;
  require(holds<Value::Object>(), "an object");
  const Value* member = value_->find(name);
  if (member != nullptr) read_->insert(member);
  return {*this, member != nullptr ? *member : kAbsent, path_ + "." + std::string(name)};
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  if (!present()) return fields;
  for (const Value& item : content<Value::List>("an array"))
    fields.push_back({*this, item, path_ + "[" + std::to_string(fields.size()) + "]"});
  return fields;
}

void Field::read_limit(int& out) const {
  if (present()) out = static_cast<int>(std::clamp<double>(as<double>(), -1, 1 << 28));
}

int Field::integer(int least, int most) const {
  const int number = as<int>();
  require(number >= least && number <= most,
          "from " + std::to_string(least) + " to " + std::to_string(most) + ", and is " + std::to_string(number));
  return number;
}

size_t Field::choice(std::initializer_list<std::string_view> choices) const {
  const auto* found = std::ranges::find(choices, as<std::string>());
  std::string wanted;
  for (const std::string_view known : choices) wanted.append(wanted.empty() ? "" : " or ").append(known);
  require(found != choices.end(), wanted + ", and not " + as<std::string>());
  return found - choices.begin();
}

void Field::require(bool holds, const std::string& wanted) const {
  if (!holds) throw std::invalid_argument(path_ + " must be " + wanted);
}

void Field::require_all_read() const {
  if (holds<Value::List>()) {
    for (const Field& item : items()) item.require_all_read();
  } else if (const Value::Object* members = value_->get_if<Value::Object>()) {
    for (const auto& [name, member] : *members) {
      if (member.present() && !read_->contains(&member))
        throw std::invalid_argument("the engine has no use for " + path_ + "." + name);
      (*this)[name].require_all_read();
    }
  }
}

}  // namespace rekindle
