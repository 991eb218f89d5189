"""What every part is given."""

from dataclasses import dataclass
from pathlib import Path

from processes import MeasurementError
from stacks import Mpich, OpenMpi


@dataclass(frozen=True)
class Setting:
    """The options, with the peers that are present."""

    rerail: Path
    provider_folder: Path
    open_mpis: list[OpenMpi]
    mpich: Mpich | None
    runs: int
    seconds: float
    # The sizes of the jobs of many ranks.
    ranks: list[int]
    # For files that go at the end.
    folder: Path

    def provider(self) -> Path:
        """Its folder, for a part that cannot do without it or without Open MPI."""
        if not (self.provider_folder / "librerail_fi.so").is_file():
            build = "cargo build --release -p rerail-provider"
            raise MeasurementError(f"{self.provider_folder} has no provider: run `{build}`")
        if not self.open_mpis:
            raise MeasurementError("the provider needs an Open MPI to run under")
        return self.provider_folder
