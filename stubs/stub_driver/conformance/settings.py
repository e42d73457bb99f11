"""How a run searches."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field

from .reference import Tolerances


@dataclass(frozen=True)
class Settings:
    """The keywords of `conform` that are not about the driver."""

    #: Valid models for each operation in each type, and invalid ones for each operation. None lets the run
    #: choose: more for the operations that networks are made of, and more when few operations are tested.
    examples: int | None = None
    seed: int = 0
    tolerances: Tolerances = field(default_factory=Tolerances)
    #: The seconds after which a call has hung, and those spent on shrinking each finding.
    timeout: float = 10
    shrink_seconds: float = 10
    known_failures: str | os.PathLike[str] | None = None
    #: Where scripts are saved. It is made when there is one to save.
    findings_dir: str | os.PathLike[str] = "nnapi-findings"
    #: Load the driver into this process, and save each case before it runs.
    in_process: bool = False
    #: Stop after these seconds, having given each row its share. Without `examples`, search until then.
    time_budget: float | None = None
    #: Go on with a row after a finding, as a run would that had it among its known failures.
    keep_going: bool = False

    def __post_init__(self) -> None:
        if self.examples is not None and self.examples < 1:
            raise ValueError(f"examples is {self.examples}; it must be at least 1")
        if not 0 < self.timeout < math.inf:
            raise ValueError(f"timeout is {self.timeout}; it must be a number of seconds above 0")
        if self.time_budget is not None and not 0 < self.time_budget < math.inf:
            raise ValueError(f"time_budget is {self.time_budget}; it must be a number of seconds above 0")
        if not self.shrink_seconds >= 0:
            raise ValueError(f"shrink_seconds is {self.shrink_seconds}; it must be at least 0")
