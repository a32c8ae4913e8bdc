"""Annotation formats: one module per format, registered in `format_detection.FORMATS`.

A format module defines:

- `find_files(directory)`, which returns its label files.
- Either `read_file(directory, file)` or `read_records(directory, files)`, which return
  `AnnotationRecord`s.
- Optionally `find_candidate_files(directory)`, which returns files that resemble the format. They
  are read only if no format finds any file, so that the error names what is wrong with them.

A writable format also defines `IMAGE_DIRECTORY`, the path template for the images of a split, and
`serialize_dataset(dataset)`, which yields the relative path and the text of each label file.
"""
