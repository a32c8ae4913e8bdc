"""Export of a model and its metadata as one ONNX file.

`graph_builder` combines the steps: `tracing` records the network, `quantization` optionally
converts it to int8, and `graph_transforms` adds preprocessing and postprocessing.
"""
