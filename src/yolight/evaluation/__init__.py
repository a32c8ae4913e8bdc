"""Detection metrics and error analysis. The input is detections, so this package needs no torch."""
