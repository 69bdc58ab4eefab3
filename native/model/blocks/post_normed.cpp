#include "model/blocks/block.h"

namespace rekindle {
namespace {

// A feed-forward block whose result is normed before it meets those of the layer's other blocks.
class PostNormed final : public Block {
 public:
  PostNormed(std::unique_ptr<Block> inner, const Field& norm, Parts& parts)
      : inner_(std::move(inner)), norm_(parts.weights.norm(norm, parts.width)) {}

  void run(Device& device, Floats& output) const override {
    inner_->run(device, output);
    device.normalize(output, *norm_.weight, norm_.epsilon);
  }

 private:
  const std::unique_ptr<Block> inner_;
  const Norm norm_;
};

}  // namespace

std::unique_ptr<Block> make_post_normed(std::unique_ptr<Block> inner, const Field& norm, Parts& parts) {
  return std::make_unique<PostNormed>(std::move(inner), norm, parts);
}

}  // namespace rekindle
