"""rnnkit timed beside its peers. Run each benchmark from the checkout's root, as in `python -m benchmarks.cpu`."""

import os

# The peers read these when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
