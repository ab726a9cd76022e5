from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    fault: str
    evidence: str
    remedy: str


def diagnose(history, recipe):
    return ()
