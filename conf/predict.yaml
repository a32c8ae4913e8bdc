defaults:
  - command
  - _self_

source: null # an image, video, directory, glob, list file, camera index, stream or s3:// URL
weights: null # a run directory, .safetensors, .ckpt or .onnx; null: the packaged face-mask model
threshold: null # the minimum score; null: the model's per-class thresholds
image_size: null # the network input size, a side or [width,height]; null: the model's
tile: false # tiled inference, for small objects in large images
classes: null # the class names to keep; null: all
line: null # [x1,y1,x2,y2]: count crossings in each direction
zone: null # [x1,y1,x2,y2] or polygon vertices: measure occupancy and dwell time
lines: {} # named lines: '+lines.door=[x1,y1,x2,y2]'
zones: {} # named zones: '+zones.desk=[x1,y1,x2,y2]'
anchor_point: centre # or bottom: the point of a box that lines and zones test
draw: boxes # or blur, or none
captions: true # draw a caption for each box
sound: null # keep the audio in a rendered video; null: true unless draw=blur
reconnect: 30 # the reconnection timeout of a camera or live stream, in seconds
formats: [] # besides JSON Lines: csv, parquet, coco, voc, yolo
device: auto # or cpu, cuda, cuda:N, mps
batch_size: null # images per checkpoint, Ray task and GPU batch; null: 64 (32 on a GPU)
workers: null # threads or Ray actors; null: one per core
resume: false # continue the interrupted job in `out`
engine: local # or ray: Ray Data, on this machine or at RAY_ADDRESS
out: null # the output directory; null: a new one under outputs/
