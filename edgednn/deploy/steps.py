"""One line of a deployment's plan."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeployStep:
    action: str
    place: str
    size: int
