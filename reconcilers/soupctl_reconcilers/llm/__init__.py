"""Language models: loading, tokens, packing and generation. The home of torch."""

import os

# torch's threads spin while they wait for each other, which makes a step several times slower as
# soon as another program wants a core. OpenMP reads this once, when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
