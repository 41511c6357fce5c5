"""Credentials that run out when a test says so, and never because the machine is slow."""

import secrets
import time
from dataclasses import dataclass, field

HOUR = 3600


@dataclass
class Lease:
    """Serves as a set of AWS keys, or by its `token` alone as a bearer token."""

    scope: str
    expires_at: float
    id: str = field(default_factory=lambda: "ASIA" + secrets.token_hex(8).upper())
    secret: str = field(default_factory=lambda: secrets.token_hex(20))
    token: str = field(default_factory=lambda: secrets.token_hex(24))
    valid: bool = True


class Leases:
    def __init__(self) -> None:
        self.lifetime = HOUR
        self.issued: list[Lease] = []

    def issue(self, scope: str = "") -> Lease:
        lease = Lease(scope, time.time() + self.lifetime)
        self.issued.append(lease)
        return lease

    def revoke(self) -> None:
        """Ends every lease before its time."""
        for lease in self.issued:
            lease.valid = False

    def outlive(self) -> None:
        """Waits until the short leases have expired, and ends them. New ones last an hour."""
        self.lifetime = HOUR
        short = [lease for lease in self.issued if lease.expires_at < time.time() + HOUR / 2]
        time.sleep(max(0, max(lease.expires_at for lease in short) + 1 - time.time()))
        for lease in short:
            lease.valid = False
