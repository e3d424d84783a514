"""Fixed limits on input."""

MAX_RECORD_BYTES = 16 << 20
MAX_JSON_DEPTH = 64
MAX_NAME_BYTES = 4096  # of an id or a key, which every decision repeats and which must so fit a Kafka record
MAX_IMAGE_PIXELS = 50_000_000
MAX_IMAGE_SIDE = 65_535
MAX_QUESTIONS = 256
MAX_OPTIONS = 255
MIN_LEVELS, MAX_LEVELS = 2, 10
MAX_IMAGES = 8  # of one HTTP call
