"""Thresholds and limits of NMS and box voting. Importable without torch."""

MIN_SCORE_THRESHOLD = 0.001  # lower scores add nothing to AP
# Above this IoU, two boxes of the same class are duplicates.
PER_CLASS_IOU_THRESHOLD = 0.5
# Above this IoU, two boxes of any classes are duplicates. Below it, one object may be part of
# another, such as a vest on a person.
CLASS_AGNOSTIC_IOU_THRESHOLD = 0.7
MAX_CANDIDATES = 4000  # per image; bounds the NMS time of an untrained network
VOTING_SCORE_THRESHOLD = 0.05  # only boxes above this score take part in box voting
MAX_VOTING_BOXES = 1000  # per image
