"""Rank 1 fails in the way that the argument names, while rank 0 needs it."""

import os
import signal
import sys
import time
from datetime import timedelta

from rushlight import distributed as dist

way = sys.argv[1]
if way == "early" and os.environ["PMI_RANK"] == "1":
    raise ValueError("failed before joining")
if way == "stall":  # Join first, since on a busy machine that may take longer than the timeout.
    dist.init_process_group()
    dist.destroy_process_group()
is_impatient = way in ("early", "stall") and os.environ["PMI_RANK"] == "0"
dist.init_process_group(timeout=timedelta(seconds=0.5) if is_impatient else None)
try:
    if dist.get_rank() == 0:
        time.sleep(600) if way in ("exception", "kill") else dist.barrier()
    elif way == "exception":
        raise ValueError("a bad batch")
    elif way == "exit":
        sys.exit(1)
    elif way == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif way == "stall":
        time.sleep(600)
finally:
    dist.destroy_process_group()
