"""Fixed limits on input."""

MAX_RECORD_BYTES = 16 << 20
MAX_ITEMS = 10_000  # the items of one record. An OpenTelemetry collector's batches have up to 8,192 by default.
MAX_REPEATED_BYTES = 64 << 20  # the bytes that enclose a record's items, times the number of items
MAX_JSON_DEPTH = 64
MAX_NAME_BYTES = 4096  # A decision repeats its event's id and key, and must still fit in a Kafka record.
MAX_CARRIED_BYTES = 64 << 10  # This is for all the fields that one decision carries, as JSON.
DEFAULT_MAX_KEYS = 100_000
MAX_FACTS = 64
RECENT_EVENTS = 100  # A history with no size holds at least this many events, which define what is usual for its key.
MAX_HISTORY = 10_000  # With MAX_FACTS and the next limit, this keeps a key's history within one Kafka message.
MAX_OLDER_NAMES = 10_000  # `is_new` remembers this many distinct values of a key, beside those in its history.
MAX_IMAGE_PIXELS = 50_000_000
MAX_IMAGE_SIDE = 65_535
MAX_QUESTIONS = 256
MAX_OPTIONS = 255
MIN_LEVELS = 2
MAX_LEVELS = 10
MAX_IMAGES = 8  # This limit is for one HTTP call.
