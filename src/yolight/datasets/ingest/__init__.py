"""Ingestion: converts image and label files to samples.

For each entry of `data.root`, `reader` runs these steps in order:

1. `file_selection` excludes the files that trainers and `predict` generated.
2. `formats` detects the format and parses the label files, within the `split_definitions` of any
   YAML or image lists.
3. `image_matching` finds the image of each record.
4. `file_selection` decides whether an unlabelled image is background, and refuses a dataset with
   too few labelled images.
5. `validation` decodes each image once, and validates and clips its boxes.
6. `conflicts` selects the annotations of an image that has several versions.

Then `merge` combines the entries:

7. `conflicts` runs again, for images that occur in several entries. Model labels are restricted to
   training.
8. `class_map` gives each class one canonical name.
9. `duplicates` groups near-duplicate images.
"""
