"""The pretraining corpus is built from git clones."""

import importlib.util
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    REPOSITORY_ROOT,
    create_detections,
    create_voc_xml,
    get_boxes_by_image,
    load_readable_dataset,
    write_file,
    write_image,
)

module_spec = importlib.util.spec_from_file_location(
    "build_corpus", REPOSITORY_ROOT / "recipes/coco/build_corpus.py"
)
recipe = importlib.util.module_from_spec(module_spec)
module_spec.loader.exec_module(recipe)


class FixedTeacher:
    """Returns the same detections for every image, with its classes in another order."""

    classes = recipe.CLASSES[::-1]
    rows = (
        ("person", 0.99, [26, 20, 75, 60]),  # a duplicate of the existing box
        ("dog", 0.95, [0, 0, 20, 15]),
        ("vase", 0.95, [80, 0, 100, 15]),  # one of the last ten classes
        ("book", 0.8, [80, 65, 100, 80]),  # below the label threshold
    )

    def stream(self, files, classes):
        scores = [
            [score * (name == label) for name in self.classes] for label, score, _ in self.rows
        ]
        return (
            create_detections([box for *_, box in self.rows], scores, self.classes) for _ in files
        )


def commit_all(clone):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "--all"], [*identity, "commit", "--message=data"]):
        subprocess.run(["git", "-C", clone, *arguments], check=True, capture_output=True)


def write_clone(source, labels):
    clone = Path("clones", source.name)
    for name, text in labels.items():
        write_image(clone / source.image_directory / Path(name).with_suffix(".jpg"))
        write_file(clone / source.label_directory / name, text)
    commit_all(clone)
    return clone


def test_the_corpus_is_an_ordinary_dataset_with_marked_model_labels(monkeypatch):
    complete, partial, pascal = recipe.SOURCES
    write_clone(complete, {f"a{index:02}.txt": "79 0.5 0.5 0.5 0.5\n" for index in range(11)})
    category_row = "7 13 0.5 0.5 0.5 0.5\n"  # category 13 is class 11, `stop sign`
    clone = write_clone(partial, {"a01.txt": category_row, "b.txt": category_row})
    (clone / partial.image_directory / "b.jpg").unlink()  # it remains in the history
    commit_all(clone)
    write_clone(pascal, {"c.xml": create_voc_xml(("sofa", 25, 20, 75, 60))})
    monkeypatch.setattr(recipe.Detector, "load", lambda *_, **__: FixedTeacher())

    recipe.main(["clones", "corpus"])

    dataset = load_readable_dataset("corpus")
    boxes = get_boxes_by_image(dataset)
    assert len(dataset.samples) == 13
    assert [sample.path.stem for sample in dataset.val] == ["a00", "a10"]
    assert boxes["a01.jpg"] == [("toothbrush", 25, 20, 75, 60)]
    book, vase = ("book", 80, 65, 100, 80), ("vase", 80, 0, 100, 15)
    assert boxes["b.jpg"] == [book, ("stop sign", 25, 20, 75, 60), vase]
    assert boxes["c.jpg"] == [book, ("couch", 25, 20, 75, 60), ("dog", 0, 0, 20, 15), vase]
    model_labelled = [sample for sample in dataset.samples if sample.is_model_labelled]
    assert [sample.path.stem for sample in model_labelled] == ["b", "c"]
    for sample in model_labelled:
        np.testing.assert_array_equal(sample.boxes[sample.ignored], [book[1:]])
    annotations = json.loads(Path("corpus/annotations/instances_train.json").read_bytes())
    marked = [row["category_id"] for row in annotations["annotations"] if "model_labelled" in row]
    assert sorted(marked) == [18, 84, 84, 86, 86]  # COCO's ids of dog, book and vase


def test_missing_clone_error_names_the_clone_command():
    with pytest.raises(SystemExit, match=r"git clone https://github\.com/Tdzdele/COCO3200"):
        recipe.main(["clones", "corpus"])
