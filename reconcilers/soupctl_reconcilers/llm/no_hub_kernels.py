"""Keeps code from the Hub out of a build. Importing this module is what does it.

bitsandbytes and transformers download and run native kernels whenever `kernels` can be imported.
Those are in neither the environment's pin nor the BOM. Without it, both use the code they ship.
"""

import os
import sys

os.environ["USE_HUB_KERNELS"] = "NO"
sys.modules["kernels"] = None  # type: ignore[assignment]
