# The network for pretraining: lower latency than the default, and more capacity at coarse spans.
defaults:
  - yolo

stem: [16, 32, 48]
widths: [48, 96, 160, 192]
mix: [32, 32]
predict: [32]
head_multipliers: [1, 2, 3]
