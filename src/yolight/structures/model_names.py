"""The `hf:NAME` form of `weights=` and `teacher=`."""

HUGGING_FACE_PREFIX = "hf:"


def is_hugging_face_model(weights: object) -> bool:
    """Return whether `weights` names a Hugging Face model, and not a yolight file or run."""
    return isinstance(weights, str) and weights.startswith(HUGGING_FACE_PREFIX)
