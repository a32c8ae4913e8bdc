# "Face Mask Detection", published by Larxel under CC0: 853 images in three classes.
defaults:
  - demo

kaggle: andrewmvd/face-mask-detection/versions/1 # a pinned version loads offline once cached
