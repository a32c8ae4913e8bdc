"""Operating system and image utilities: cache, files, processes, image I/O and drawing."""
