#include "engine/image_queue.h"

#include <algorithm>
#include <stdexcept>

#include "model/vision/tower.h"

namespace rekindle {

void ImageQueue::validate(const Request& request) const {
  const auto require = [](bool holds, const char* problem) {
    if (!holds) throw std::invalid_argument(problem);
  };
  int free_from = 0;
  for (const Image& image : request.images) {
    require(tower_ != nullptr, "the model has no vision");
    require(image.rows > 0 && image.rows == tower_->rows_for(image.width, image.height),
            "an image's size does not give its number of rows");
    // An image's rows have no token to score.
    require(!request.score_prompt, "a prompt with images cannot be scored");
    require(image.position >= free_from && image.position < std::ssize(request.prompt) - image.rows,
            "images must lie in order, and before the prompt's last token");
    free_from = image.end();
  }
}

void ImageQueue::provide(RequestId id, int image, std::vector<uint8_t> pixels) {
  if (!job_ || job_->id != id || job_->index != image) return;
  job_->pixels = std::move(pixels);
}

void ImageQueue::finish(const Sequence& sequence) {
  if (job_ && job_->id == sequence.request.id) job_.reset();
}

bool ImageQueue::run_tower(Clock::duration share) {
  if (!job_ || !job_->pixels) return false;
  if (!std::exchange(job_->begun, true)) tower_->begin(job_->image.width, job_->image.height, std::move(*job_->pixels));
  const Clock::time_point until = Clock::now() + share;
  while (!tower_->step()) {
    if (Clock::now() >= until) return true;
  }
  kept_.push_back({job_->image.key, std::make_shared<const std::vector<float>>(tower_->take_rows())});
  kept_bytes_ += sizeof(float) * kept_.back().rows->size();
  encoded_++;
  job_.reset();
  return true;
}

ImageRows ImageQueue::find(const ImageKey& key) {
  const auto found = std::ranges::find(kept_, key, &Kept::key);
  if (found == kept_.end()) return nullptr;
  kept_.splice(kept_.end(), kept_, found);
  return found->rows;
}

// Rows that sequences hold are about to be read, so room that is lacking now will come.
bool ImageQueue::make_room(const Image& image) {
  const TowerSpec& spec = tower_->spec();
  const size_t most = Tower::row_budget(spec) - sizeof(float) * image.rows * spec.output_width();
  std::erase_if(kept_, [&](const Kept& kept) {
    const bool goes = kept_bytes_ > most && kept.rows.use_count() == 1;
    if (goes) kept_bytes_ -= sizeof(float) * kept.rows->size();
    return goes;
  });
  return kept_bytes_ <= most;
}

bool ImageQueue::advance(std::span<Sequence* const> sequences, Clock::duration share, std::vector<Event>& events) {
  bool changed = run_tower(share);
  const Sequence* next = nullptr;
  for (Sequence* sequence : sequences) {
    const std::vector<Image>& images = sequence->request.images;
    std::vector<ImageRows>& held = sequence->image_rows;
    const bool runs = sequence->state == SequenceState::kRunning;
    const size_t first = runs ? sequence->first_unread_image() : images.size();
    std::fill_n(held.begin(), first, nullptr);
    for (size_t index = first; index < images.size(); index++) {
      if (held[index]) continue;
      held[index] = find(images[index].key);
      if (!held[index]) break;
      if (sequence->request.return_logits) sequence->report.image_rows.push_back(*held[index]);
      changed = true;
    }
    if (next == nullptr && runs && sequence->first_missing_image() < images.size()) next = sequence;
  }
  if (job_ || next == nullptr) return changed;
  const auto index = static_cast<int>(next->first_missing_image());
  if (!make_room(next->request.images[index])) return changed;
  job_ = Job{next->request.id, index, next->request.images[index]};
  events.emplace_back(PixelsEvent{next->request.id, index});
  return changed;
}

}  // namespace rekindle
