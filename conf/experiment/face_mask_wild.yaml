# @package _global_
# Fine-tunes a face-mask model (weights=) on in-the-wild images, at a low learning rate.
steps: 9100
lr: 6e-5 # 2e-4 causes catastrophic forgetting of masks and close-ups
batch_size: 8
augment:
  canvas: 512
  zoom: [0.5, 1.6]
  focus: 0.3
  aim: 0.65
  stretch: 0.2
  turn: 35
  flip: 0.5
  tint: 0.12
  gamma: 0.5
