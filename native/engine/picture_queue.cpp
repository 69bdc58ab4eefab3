#include "engine/picture_queue.h"

#include <algorithm>
#include <stdexcept>

#include "model/tower.h"

namespace rekindle {

void PictureQueue::validate(const Request& request) const {
  const auto require = [](bool holds, const char* problem) {
    if (!holds) throw std::invalid_argument(problem);
  };
  int free_from = 0;
  for (const Picture& picture : request.pictures) {
    require(tower_ != nullptr, "the model has no vision");
    require(picture.rows > 0 && picture.rows == tower_->rows_for(picture.width, picture.height),
            "a picture's size does not give its number of rows");
    // So none of a picture's rows is ever scored, which keeps its steps out of graphs.
    require(!request.score_prompt, "a prompt with pictures cannot be scored");
    require(picture.position >= free_from && picture.position < std::ssize(request.prompt) - picture.rows,
            "pictures must lie in order, and before the prompt's last token");
    free_from = picture.end();
  }
}

void PictureQueue::provide(RequestId id, int picture, std::vector<uint8_t> pixels) {
  if (!job_ || job_->id != id || job_->index != picture) return;
  job_->pixels = std::move(pixels);
}

void PictureQueue::finish(const Sequence& sequence) {
  if (job_ && job_->id == sequence.request.id) job_.reset();
}

bool PictureQueue::run_tower(Clock::duration share) {
  if (!job_ || !job_->pixels) return false;
  if (!std::exchange(job_->begun, true))
    tower_->begin(job_->picture.width, job_->picture.height, std::move(*job_->pixels));
  const Clock::time_point until = Clock::now() + share;
  while (!tower_->step()) {
    if (Clock::now() >= until) return true;
  }
  kept_.push_back({job_->picture.key, std::make_shared<const std::vector<float>>(tower_->take_rows())});
  kept_bytes_ += sizeof(float) * kept_.back().rows->size();
  encoded_++;
  job_.reset();
  return true;
}

PictureRows PictureQueue::find(const PictureKey& key) {
  const auto found = std::ranges::find(kept_, key, &Kept::key);
  if (found == kept_.end()) return nullptr;
  kept_.splice(kept_.end(), kept_, found);
  return found->rows;
}

// Rows that sequences hold are about to be read, so room that is lacking now will come.
bool PictureQueue::make_room(const Picture& picture) {
  const TowerSpec& spec = tower_->spec();
  const size_t most = Tower::row_budget(spec) - sizeof(float) * picture.rows * spec.projector.back().rows;
  std::erase_if(kept_, [&](const Kept& kept) {
    const bool goes = kept_bytes_ > most && kept.rows.use_count() == 1;
    if (goes) kept_bytes_ -= sizeof(float) * kept.rows->size();
    return goes;
  });
  return kept_bytes_ <= most;
}

bool PictureQueue::advance(std::span<Sequence* const> sequences, Clock::duration share, std::vector<Event>& events) {
  bool changed = run_tower(share);
  const Sequence* next = nullptr;
  for (Sequence* sequence : sequences) {
    const std::vector<Picture>& pictures = sequence->request.pictures;
    std::vector<PictureRows>& held = sequence->picture_rows;
    const bool runs = !sequence->lease.tables.empty() && !sequence->restoring;
    const size_t first = runs ? sequence->first_unread_picture() : pictures.size();
    std::fill_n(held.begin(), first, nullptr);
    for (size_t index = first; index < pictures.size(); index++) {
      if (held[index]) continue;
      held[index] = find(pictures[index].key);
      if (!held[index]) break;
      if (sequence->request.return_logits) sequence->report.picture_rows.push_back(*held[index]);
      changed = true;
    }
    if (next == nullptr && runs && sequence->first_missing_picture() < pictures.size()) next = sequence;
  }
  if (job_ || next == nullptr) return changed;
  const auto index = static_cast<int>(next->first_missing_picture());
  if (!make_room(next->request.pictures[index])) return changed;
  job_ = Job{next->request.id, index, next->request.pictures[index]};
  events.emplace_back(PixelsEvent{next->request.id, index});
  return changed;
}

}  // namespace rekindle
