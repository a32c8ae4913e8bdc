"""The limits that bound the server's memory and the time that a client may take."""

import math
from dataclasses import asdict, dataclass

from yolight.errors import require

MEGA = 1_000_000
MAX_DECODABLE_MEGAPIXELS = 178  # Pillow refuses larger images


@dataclass(frozen=True)
class ServerLimits:
    """The fields are the keys of the same names in `conf/serve.yaml`."""

    max_body_mb: float = 20
    max_megapixels: float = 50
    queue_size: int = 64  # complete requests that are waiting or running
    upload_timeout: float = 30  # seconds for a request's headers, and again for its body

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require(0 < value < math.inf, f"{name}={value} must be a finite number above 0.")
        require(
            self.max_megapixels <= MAX_DECODABLE_MEGAPIXELS,
            f"max_megapixels={self.max_megapixels:g} exceeds the image decoder's limit. "
            f"Use {MAX_DECODABLE_MEGAPIXELS} or less.",
        )

    @property
    def max_body_bytes(self) -> int:
        return round(self.max_body_mb * MEGA)

    @property
    def max_pixel_count(self) -> int:
        return round(self.max_megapixels * MEGA)
