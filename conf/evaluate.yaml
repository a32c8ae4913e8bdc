defaults:
  - command
  - _self_
  - data: demo # without data.root, the run's dataset and validation split

# A run directory, .safetensors, .ckpt or .onnx; null: the packaged face-mask model.
# A list compares models.
weights: null
split: null # train, val, test or all; null: the test split, else the validation split
image_size: null # the network input size, a side or [width,height]; null: the model's
tile: false # tiled inference, for small objects in large images
device: auto # or cpu, cuda, cuda:N, mps
out: null # the output directory; null: a new one under outputs/
