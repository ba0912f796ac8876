"""What is predicted: one folder per subject, with no HTTP and no store."""

import os

# ONNX Runtime reads this when it is imported. Otherwise it reports to Microsoft, and writes a
# device id under the home folder.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
