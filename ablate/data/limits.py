"""The sizes past which input is refused. All lie well above real use."""

MAX_BOXES_PER_IMAGE = 100_000
MAX_TRACKED_BOXES = 5_000  # per frame; matching compares all with all
MAX_PIXELS_PER_IMAGE = 150_000_000
MAX_COORDINATE = 1e7  # pixels; float32 still tells neighbouring pixels apart here
MAX_NESTING = 100  # levels of a YAML file; JSON stops at Python's recursion limit
MAX_CLASSES = 100_000
MAX_FRAMES = 1_000_000  # of one sequence
