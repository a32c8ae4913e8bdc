defaults:
  - command
  - _self_
  - data: demo

weights: null # a run directory, .safetensors or .ckpt; null: the packaged face-mask model
out: null # an .onnx file; null: one in a new directory under outputs/
int8: false # quantize, with calibration on the run's training images or on data.root
raw: false # fixed shapes and no NMS, for OpenCV, TensorRT, mobile runtimes and NPUs
image_size: null # the network input size, a side or [width,height]; null: the model's
threshold: null # the default of the graph's score threshold input; null: 0.001
