"""What the daemon and its clients agree on: the protos, the error type, and where to find each other."""

__version__ = "0.1.0"

VERSION_HEADER = "ctg-version"
MAX_REQUEST_BYTES = 4 << 20
MAX_DOCUMENT_BYTES = 256 << 10
# Set by `ctg deliver` for its agent's hooks: the JSON of a `Budget`.
BUDGET_VARIABLE = "CTG_DELIVER"
