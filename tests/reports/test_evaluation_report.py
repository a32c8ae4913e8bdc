"""`metrics.json`, `report.html` and the console table of one model."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from lxml import html
from support import create_detections, create_sample, write_image

from yolight.reports.evaluation_report import write_evaluation_report
from yolight.reports.tables import format_metrics_table

BOXES = [[10, 10, 60, 60]]


@pytest.fixture
def image_path(tmp_path):
    return write_image(tmp_path / "a&b.jpg", (640, 480))


@pytest.fixture
def sample(image_path):
    return create_sample(BOXES, [0], file=image_path)


def write_report(directory, samples, detections, title="run", **options):
    """Return the metrics and the HTML page."""
    thresholds = dict.fromkeys(detections[0].classes, 0.5)
    metrics = write_evaluation_report(
        directory.joinpath, title, samples, detections, thresholds, **options
    )
    assert metrics == json.loads((directory / "metrics.json").read_bytes())
    return metrics, (directory / "report.html").read_text(encoding="utf-8")


def test_page_escapes_text_and_has_no_external_resource(tmp_path, sample):
    classes = ("<u>=1+1", "unseen")
    detections = [create_detections(BOXES, [[0.9, 0]], classes), create_detections([], [], classes)]
    metrics, page = write_report(tmp_path, [sample] * 20, detections * 10, "<u>run")
    low, high = metrics["ap_interval"]  # of a binomial proportion with n = 20 and p = 0.5
    assert metrics["ap"] == pytest.approx(51 / 101) and 0.2 < low < 0.36 and 0.64 < high < 0.8
    assert "&lt;u&gt;=1+1" in page and "<u>" not in page
    assert "not available" in page and "False negatives (10)" in page and "a&amp;b.jpg" in page
    tree = html.fromstring(page)
    links = [link for _, _, link, _ in tree.iterlinks()]  # in attributes and in styles
    assert len(links) == 10 and all(link.startswith("data:image/jpeg;") for link in links)
    assert not tree.xpath("//script") and "://" not in page


def test_localisation_error_is_one_figure_with_both_boxes(tmp_path, sample):
    _, page = write_report(tmp_path, [sample], [create_detections([[10, 10, 28, 60]], [[0.9, 0]])])
    assert "Localisation errors (1)" in page
    assert "False negatives (0)" in page and "Background false positives (0)" in page
    assert "labelled a, predicted a 90%" in page


def test_map_is_also_reported_without_near_duplicates_of_training_images(tmp_path, sample):
    samples = [replace(sample, group=index) for index in range(8)]
    detections = [create_detections(BOXES, [[0.9 * (index < 5), 0]]) for index in range(8)]
    metrics, page = write_report(tmp_path, samples, detections, training_samples=samples[:4])
    expected_ap = pytest.approx(26 / 101)
    assert metrics["without_twins"] == {"ap": expected_ap, "ap50": expected_ap, "images": 4}
    expected_text = "Without them: mAP50-95 0.257, mAP50 0.257"
    assert expected_text in page and expected_text in format_metrics_table(metrics)
    _, page = write_report(tmp_path, samples, detections, training_samples=samples)
    assert "Every evaluated image" in page
    metrics, _ = write_report(tmp_path, samples[4:], detections[4:], training_samples=samples[:4])
    assert "without_twins" not in metrics


def test_run_is_listed_with_the_initial_model_and_the_teacher(tmp_path, sample):
    teacher = {"name": "big", "ap": 0.71, "ap50": 0.92}
    extra_metrics = {
        "before": {"ap": 0.123, "ap50": None},
        "teacher": teacher | {"milliseconds": 160, "pupil_milliseconds": 9},
        "image_size": (64, 64),
    }
    history = [{"epoch": 0, "val/ap": 0.1}, {"epoch": 0.5, "val/ap": 0.2, "loss/box": float("nan")}]
    detections = [create_detections(BOXES, [[0.9, 0]])]
    metrics, page = write_report(
        tmp_path, [sample], detections, extra_metrics=extra_metrics, history=history
    )
    html_rows = [" ".join(row.itertext()) for row in html.fromstring(page).iter("tr")]
    for lines in (format_metrics_table(metrics).splitlines(), html_rows):
        rows = {" ".join(line.split()) for line in lines}
        assert {"model mAP50-95 mAP50 ms/image", "Model mAP50-95 mAP50 ms/image"} & rows
        assert rows > {
            "initial model 0.123 - -",
            "teacher big 0.710 0.920 160.0",
            "this run 1.000 1.000 9.0",
        }


@pytest.mark.parametrize("boxes", [[], BOXES])
@pytest.mark.parametrize("predicted_boxes", [[], BOXES])
def test_report_without_ground_truth_or_detections(tmp_path, image_path, boxes, predicted_boxes):
    sample = create_sample(boxes, [0] * len(boxes), file=image_path)
    detections = create_detections(predicted_boxes, [[0.9, 0]] * len(predicted_boxes))
    metrics, _ = write_report(tmp_path, [sample], [detections])
    assert metrics["ap"] == (pytest.approx(len(predicted_boxes)) if boxes else None)
    assert format_metrics_table(metrics).splitlines()[3].split()[:2] == ["all", str(len(boxes))]


def test_page_and_table_stay_small_with_a_thousand_classes(tmp_path, sample):
    classes, scores = tuple(f"class{index}" for index in range(1000)), 0.9 * np.eye(1000)
    samples = [replace(sample, labels=scores[[index]] > 0) for index in range(1000)]
    detections = [
        create_detections(BOXES, scores[index - (index % 50 == 7)], classes)
        for index in range(1000)
    ]
    metrics, page = write_report(tmp_path, samples, detections)
    assert len(page) < 500_000 and len(metrics["classes"]) == 1000
    table = format_metrics_table(metrics)
    assert len(table.splitlines()) < 40 and "class957 " in table
    assert "<td>class957<td>class956<td>1" in page


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_file_name_that_is_not_utf8_is_escaped(tmp_path, image_path):
    file = image_path.rename(tmp_path / "caf\udce9.jpg")
    samples, detections = [create_sample(BOXES, [0], file=file)], [create_detections([], [])]
    assert "caf\\udce9.jpg" in write_report(tmp_path, samples, detections, notes=[file.name])[1]


@pytest.mark.parametrize("is_teacher_agreement", [False, True])
def test_metrics_on_model_labelled_images_are_called_agreement(
    tmp_path, sample, is_teacher_agreement
):
    teacher = {"name": "<big>", "ap": None, "ap50": None}
    extra_metrics = {"is_teacher_agreement": is_teacher_agreement, "teacher": teacher}
    detections = [create_detections(BOXES, [[0.9, 0]])]
    metrics, page = write_report(tmp_path, [sample], detections, extra_metrics=extra_metrics)
    table = format_metrics_table(metrics)
    assert ("agreement with the teacher <big>" in table) == is_teacher_agreement
    assert ("agreement with the teacher &lt;big&gt;" in page) == is_teacher_agreement
