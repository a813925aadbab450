"""How much memory this process holds, as the operating system counts it."""

import resource
import sys


def _status_bytes(field: bytes) -> int | None:
    try:
        with open("/proc/self/status", "rb") as file:
            return next((1024 * int(line.split()[1]) for line in file if line.startswith(field)), None)
    except OSError:
        return None


def peak_resident_bytes() -> int:
    # Linux carries getrusage's peak over from the parent process, so that is only the fallback.
    unit = 1 if sys.platform == "darwin" else 1024
    return _status_bytes(b"VmHWM:") or unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def resident_bytes() -> int:
    return _status_bytes(b"VmRSS:") or peak_resident_bytes()
