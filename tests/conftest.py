import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The suite runs one process per core, so more threads only get in each other's way.
for variable in ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


@pytest.fixture(scope="session")
def corpus():
    """Public models and data that the project does not ship."""
    if not CORPUS.is_dir():
        pytest.skip("the corpus folder is absent")
    return CORPUS


@pytest.fixture
def c_library_roundf(monkeypatch):
    """The corpus was recorded from the vendor's runtime linked with the C library's roundf, not with MaixPy's."""
    for module in ("v3", "v4.elementwise"):
        monkeypatch.setattr(f"firmware_sim.k210.{module}.roundf", lambda x: (x.astype("f8") + 0.5) // 1)


@pytest.fixture(scope="session")
def firmware_images():
    """Released firmware, which the project does not ship, by file name."""
    if not (folder := os.environ.get("EDGEDNN_FIRMWARE")):
        pytest.skip("EDGEDNN_FIRMWARE names no folder of firmware images")
    return sorted(Path(folder).glob("*.bin"))
