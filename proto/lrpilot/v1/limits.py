"""Sizes that the service enforces and the client keeps to. docs/protocol.md lists them."""

MAX_MESSAGE_BYTES = 8 * 2**20
MAX_BATCH = 4096
MAX_VECTOR = 16_384
MAX_NAME_BYTES = 1024
MAX_OPTIONS = 16
MAX_OPTION_LENGTH = 4096
MAX_LABELS = 32
MAX_LABEL_KEY_BYTES = 64
MAX_LABEL_VALUE_BYTES = 256
MAX_STEP = 2**53  # Whole numbers up to here are exact as floats, in JSON and in SQL.
MAX_PAGE = 1000
