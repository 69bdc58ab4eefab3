#include "engine/sequence.h"

#include <algorithm>
#include <cmath>

namespace rekindle {

void Sequence::for_each_image_run(const Segment& segment,
                                  const std::function<void(int, std::span<const float>)>& visit) const {
  for (size_t index = first_unread_image(); index < request.images.size(); index++) {
    const Image& image = request.images[index];
    const int begin = std::max(image.position, segment.position);
    const int end = std::min(image.end(), segment.position + segment.rows);
    if (begin >= end) return;
    const std::span<const float> rows = *image_rows[index];
    const size_t width = rows.size() / image.rows;
    visit(begin - segment.position, rows.subspan((begin - image.position) * width, (end - begin) * width));
  }
}

// An image that starts at time p gives its cell (y, x) the position (p, p + y, p + x). The text behind it goes on at
// p plus the number of cells on the image's longer side.
std::vector<RopePosition> Sequence::rope_positions(int first, int count) const {
  const std::vector<Image>& images = request.images;
  if (images.empty() || images.front().position >= first + count) return {};
  const auto columns_of = [](const Image& image) {
    return static_cast<int>(std::lround(std::sqrt(static_cast<double>(image.rows) * image.width / image.height)));
  };
  std::vector<RopePosition> positions;
  auto image = images.begin();
  for (int position = first, lag = 0; position < first + count; position++) {
    for (; image != images.end() && image->end() <= position; ++image)
      lag += image->rows - std::max(columns_of(*image), image->rows / columns_of(*image));
    if (image == images.end() || position < image->position) {
      positions.push_back({position - lag, position - lag, position - lag});
      continue;
    }
    const int time = image->position - lag, cell = position - image->position, columns = columns_of(*image);
    positions.push_back({time, time + cell / columns, time + cell % columns});
  }
  return positions;
}

}  // namespace rekindle
