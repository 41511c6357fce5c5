"""Starts and drives bergsql and its peers, for the interop tests and the benchmark.

The `setup` script beside this file installs the peers.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"
