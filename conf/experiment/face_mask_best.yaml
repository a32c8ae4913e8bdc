# @package _global_
# A larger face network, for the small face datasets only: 'data.root=[FACE_MASK,BARE_FACES]'
defaults:
  - override /anchors: face
  - _self_

image_size: 640
epochs: 200
model: { blocks: [1, 2, 3, 1], mix: [64, 64], predict: [64] }
augment: { zoom: [0.4, 2.0], focus: 0.35, stretch: 0.3, turn: 45, tint: 0.12, gamma: 0.6 }
trainer: { benchmark: true } # cuDNN autotuning is worth its startup time in a long run
