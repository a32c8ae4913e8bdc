defaults:
  - command
  - _self_
  - data: demo # data.root: the dataset that is already annotated

source: null # a directory or glob of images to annotate; null: review the labels of data.root
weights: null # a run directory, .safetensors, .ckpt or .onnx; null: the packaged face-mask model
count: null # the number of images to select; null: all
format: coco # or yolo, voc, cvat, label_studio
threshold: null # the minimum score; null: the model's per-class thresholds
image_size: null # the network input size, a side or [width,height]; null: the model's
tile: false # tiled inference, for small objects in large images
device: auto # or cpu, cuda, cuda:N, mps
out: null # the output directory; null: a new one under outputs/
