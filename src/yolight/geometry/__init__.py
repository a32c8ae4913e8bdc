"""Box and anchor operations: IoU, box deltas, label assignment and NMS."""
