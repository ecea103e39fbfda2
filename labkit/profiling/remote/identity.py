"""What a worker must have in common with its client, because jobs travel as bytecode and pickles."""

import hashlib
import sys
from pathlib import Path


def _source_digest() -> str:
    """Two installs from git may differ and have one version number. Windows may change the ends of lines."""
    package = Path(__file__).parents[2]
    sources = (path for path in package.rglob("*") if path.suffix in (".py", ".ll", ".cuh"))
    digests = sorted(
        hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest()
        for path in sources
        if path.relative_to(package).parts[0] not in ("course", "docs")  # Only a wheel has these.
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


IDENTITY = f"Python {sys.version_info.major}.{sys.version_info.minor}", f"labkit build {_source_digest()}"
