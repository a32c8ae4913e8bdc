"""Data types shared between packages: detections, samples, model metadata and the letterbox."""
