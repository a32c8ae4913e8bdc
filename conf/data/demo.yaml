# Without a root, yolight generates a synthetic demo dataset.
root: null # a directory, zip, annotation file or YOLO YAML, or a list of them to merge
unlabelled: null # directories or videos for teacher= to pseudo-label
kaggle: null # a Kaggle dataset to download if there is no root
format: null # the annotation format, such as voc, coco, yolo or cvat; null: detected
images: null # the image directory, if it is not under root
labels: null # the label directory or file, if it is not under root
names: null # class names in id order, for labels that have only ids
box_format: null # xyxy, xywh or cxcywh, if it differs from the annotation format's
partial: false # accept a dataset in which most images have no labels, or most labels no image
rename: null # {old: new}; classes with the same new name are merged
drop: null # [name, ...]: the classes to omit
parents: null # {sow: pig}: the classes that a class implies
val_share: 0.2 # the fraction held out if the dataset has no validation split
split_seed: 0 # the random seed of that split
