# Twice the width of the default.
defaults:
  - yolo

stem: [32, 64]
widths: [64, 128, 192, 256]
mix: [96, 96]
predict: [96]
