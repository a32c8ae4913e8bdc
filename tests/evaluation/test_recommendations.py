"""Each rule fires on the problem that it names, and on no other."""

from support import create_detections, create_sample

from yolight.evaluation.evaluator import Evaluator
from yolight.evaluation.recommendations import build_recommendations

BOX_A, BOX_B = [0, 0, 99, 99], [200, 0, 299, 99]
SMALL_BOX, BACKGROUND_BOX = [400, 0, 412, 12], [0, 300, 99, 399]
SAMPLE = create_sample([BOX_A, BOX_B], [0, 1], group=1)
PERFECT = create_detections([BOX_A, BOX_B], [[0.9, 0], [0, 0.9]])
ONLY_A, EMPTY = PERFECT[0], create_detections([], [])


def get_recommendations(detections, sample=SAMPLE, training_samples=(), **extra_metrics):
    evaluator = Evaluator([sample] * len(detections), detections, {"a": 0.5, "b": 0.5})
    metrics = evaluator.compute_metrics() | extra_metrics
    return build_recommendations(evaluator, metrics, training_samples)


def test_perfect_model_gets_no_recommendation():
    run = {"steps": 10, "recommended_steps": 900, "has_features": False, "image_size": [64, 64]}
    assert get_recommendations([PERFECT] * 10, training_samples=[SAMPLE] * 30, **run) == []


def test_too_few_steps_rank_above_a_small_dataset():
    detections = [PERFECT, EMPTY] * 5
    run = {"training_samples": [SAMPLE] * 30, "recommended_steps": 900, "has_features": False}
    steps_text, dataset_text = get_recommendations(detections, steps=120, **run)
    assert "steps=900" in steps_text and "model=yolo_dinov2" in dataset_text
    assert get_recommendations(detections, steps=900, **run) == [dataset_text]
    (labelling_text,) = get_recommendations(detections, **run | {"has_features": True})
    assert "yolight label" in labelling_text and "dinov2" not in labelling_text


def test_larger_image_size_is_recommended_only_if_small_objects_have_lower_recall():
    sample, input_size = create_sample([BOX_A, SMALL_BOX], [0, 0]), [320, 320]
    assert "image_size=480" in get_recommendations([ONLY_A] * 10, sample, image_size=input_size)[0]
    only_small = create_detections([SMALL_BOX], [[0.9, 0]])
    assert get_recommendations([only_small] * 10, sample, image_size=input_size) == []


def test_rare_and_untrained_classes_are_named():
    detections, samples_of_a = [ONLY_A] * 10, [create_sample([BOX_A], [0])] * 1000
    (rare_text,) = get_recommendations(detections, training_samples=samples_of_a + [SAMPLE] * 7)
    assert rare_text.startswith("Label more images of b: b has 7 training boxes")
    untrained_text = get_recommendations(detections, training_samples=samples_of_a)[0]
    assert untrained_text.startswith("No training image has b,")
    assert get_recommendations(detections, SAMPLE, samples_of_a, training_images=5000) == []


def test_high_confidence_false_positives_suggest_label_errors():
    detections = create_detections([BOX_A, BOX_B, BACKGROUND_BOX], [[0.9, 0], [0, 0.9], [0.95, 0]])
    text = get_recommendations([detections] * 10)[0]
    assert text.startswith("Check the labels: 10 high-confidence detections")
