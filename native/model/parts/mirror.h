// Another card's own copies of the activations and ropes that blocks reach through a `Later`.
#pragma once
#include <functional>
#include <memory>
#include <vector>

namespace rekindle {

// The slots hold those of the main card, except during `stand_in`. So a block need not know of cards.
class Mirror {
 public:
  template <class T>
  void add(std::unique_ptr<T>& slot, std::unique_ptr<T> own) {
    swaps_.emplace_back([&slot, kept = std::make_shared<std::unique_ptr<T>>(std::move(own))] { slot.swap(*kept); });
  }

  template <class Work>
  void stand_in(const Work& work) const {
    const auto swap_all = [](const Mirror* mirror) {
      for (const std::function<void()>& swap : mirror->swaps_) swap();
    };
    swap_all(this);
    const std::unique_ptr<const Mirror, decltype(swap_all)> restore(this, swap_all);
    work();
  }

 private:
  std::vector<std::function<void()>> swaps_;
};

// Fills a slot for the main card, which has no mirror, or for another.
template <class T>
void provide(std::unique_ptr<T>& slot, std::unique_ptr<T> made, Mirror* mirror) {
  mirror != nullptr ? mirror->add(slot, std::move(made)) : void(slot = std::move(made));
}

}  // namespace rekindle
