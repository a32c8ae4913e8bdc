"""The training data pipeline, from labelled images to batches."""
