#include "model/blocks/block.h"

namespace rekindle {
namespace {

// Two short convolutions along a segment's rows, one before a block and one behind it. A matmul of the block's input
// gives each row a part of the weights of both.
class Convolutions {
 public:
  Convolutions(const Field& spec, const Norm& norm, Parts& parts)
      : parts_(parts),
        norm_(norm),
        taps_(spec["taps"].integer(1, 16)),
        group_size_(spec["groupSize"].integer(1, parts.width)),
        base_(parts.weights.vector(spec["base"], 2 * taps_ * parts.width)),
        ones_(parts.weights.ones(parts.width)),
        rows_(parts.scratch.floats("to convolve", parts.width)) {
    spec["base"].require(static_cast<bool>(base_), "a tensor");
    spec["groupSize"].require(parts.width % group_size_ == 0, "a divisor of the width");
    const int outputs = 2 * taps_ * (parts.width / group_size_);
    projection_ = parts.weights.linear(spec["projection"], outputs, parts.normed);
    dynamic_ = parts.scratch.floats("convolution weights", outputs);
  }

  void run_around(const Block& block, Device& device, Floats& output) const {
    Operand& normed = *parts_.normed.operand;
    device.matmul({std::array{projection_.get()}, normed, *dynamic_});
    // A device may have rounded the operand, so the normed stream is made once more, as floats.
    device.tap({*parts_.residual, *parts_.residual, *rows_, 0, 0});
    device.normalize(*rows_, *norm_.weight, norm_.epsilon);
    device.convolve({*rows_, *base_, *dynamic_, output, 0, taps_, group_size_});
    pass_to(device, output, *ones_, normed);
    block.run(device, *rows_);
    device.convolve({*rows_, *base_, *dynamic_, output, taps_, taps_, group_size_});
  }

 private:
  const Parts& parts_;
  const Norm norm_;
  const int taps_, group_size_;
  const Later<Floats> base_, ones_, rows_;
  Linear projection_;
  Later<Floats> dynamic_;
};

class ConvolvedBlock final : public Block {
 public:
  ConvolvedBlock(std::unique_ptr<Block> inner, const Convolutions& convolutions)
      : inner_(std::move(inner)), convolutions_(convolutions) {}

  void run(Device& device, Floats& output) const override { convolutions_.run_around(*inner_, device, output); }

 private:
  const std::unique_ptr<Block> inner_;
  const Convolutions convolutions_;
};

// What it remembers is a DFlash draft's context, which has no convolution.
class ConvolvedMixer final : public Mixer {
 public:
  ConvolvedMixer(std::unique_ptr<Mixer> inner, const Convolutions& convolutions)
      : inner_(std::move(inner)), convolutions_(convolutions) {}

  void run(Device& device, Floats& output) const override { convolutions_.run_around(*inner_, device, output); }
  void remember(Device& device) const override { inner_->remember(device); }

 private:
  const std::unique_ptr<Mixer> inner_;
  const Convolutions convolutions_;
};

}  // namespace

std::unique_ptr<Block> make_convolved(std::unique_ptr<Block> inner, const Field& spec, const Norm& norm, Parts& parts) {
  return std::make_unique<ConvolvedBlock>(std::move(inner), Convolutions(spec, norm, parts));
}

std::unique_ptr<Mixer> make_convolved(std::unique_ptr<Mixer> inner, const Field& spec, const Norm& norm, Parts& parts) {
  return std::make_unique<ConvolvedMixer>(std::move(inner), Convolutions(spec, norm, parts));
}

}  // namespace rekindle
