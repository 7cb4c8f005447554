"""Deep RL at full length: learners in JAX, jitted between the service's decisions."""

import os

# Runs are spread over processes, and must not depend on the machine: one thread each, on the CPU.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("PJRT_NPROC", "1")
