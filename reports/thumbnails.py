"""Makes the small pictures of frames that a page shows."""

import base64
import io

from riparian.schemas.errors import EventError

_THUMBNAIL = 240


def thumbnail(image: bytes) -> str | None:
    """As a data URL. It is encoded anew, so that a page holds none of a user's bytes."""
    from PIL import Image

    from riparian.stream_worker.events.images import read_pixels

    try:
        picture = Image.fromarray(read_pixels(io.BytesIO(image)))
    except EventError:
        return None
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
