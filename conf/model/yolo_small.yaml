# Half the FLOPs of the default.
defaults:
  - yolo

stem: [16, 16]
widths: [16, 48, 64, 96]
mix: [32, 32]
predict: [32]
