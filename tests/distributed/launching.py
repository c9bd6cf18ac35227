"""Starting two ranks on this machine."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

# The launcher and both of MPICH's transports keep to the loopback interface and to shared memory.
MPIEXEC = [Path(sysconfig.get_path("scripts")) / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1"]
MPIEXEC += ["-localhost", "127.0.0.1", "-n", "2"]
LOCAL_ONLY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def run_ranks(script, *arguments, timeout=120):
    """Raises if the job hangs. The launcher then ends its ranks."""
    environment = {name: value for name, value in os.environ.items() if name != "RUSHLIGHT_NUM_THREADS"}
    with subprocess.Popen(
        [*MPIEXEC, sys.executable, Path(__file__).with_name(script), *arguments],
        env=environment | LOCAL_ONLY,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        finally:
            job.terminate()
    return job.returncode, output
