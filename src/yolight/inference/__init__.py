"""Running a trained model on images, and exporting it to ONNX."""
