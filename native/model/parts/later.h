// A resource that a block asks for when it is built, and that the device makes when the model loads.
#pragma once
#include <memory>

namespace rekindle {

template <class T>
class Later {
 public:
  // Stands for a resource that the spec does not have.
  Later() = default;
  explicit Later(const std::unique_ptr<T>& slot) : slot_(&slot) {}

  explicit operator bool() const { return slot_ != nullptr; }
  [[nodiscard]] T* get() const { return slot_ != nullptr ? slot_->get() : nullptr; }
  T& operator*() const { return **slot_; }
  T* operator->() const { return slot_->get(); }

 private:
  const std::unique_ptr<T>* slot_ = nullptr;
};

}  // namespace rekindle
