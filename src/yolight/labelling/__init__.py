"""Pre-annotation of unlabelled images, and the search for errors in existing labels."""
