"""Why a call cannot be replayed without its Python."""

from dataclasses import dataclass, field

from firesteel._fallback import Origin


@dataclass(frozen=True)
class Obstacle:
    reason: str
    """It goes on from "because", as in "it calls time.time"."""
    origin: Origin = field(default_factory=Origin)
    suits_dynamo: bool = False
    """It lies in how autograd or tensors behave, which Dynamo and AOTAutograd can trace."""
    operator: str = ""
    """The operator that cannot be compiled, if that is the cause."""
    may_pass: bool = False
    """Libraries set things up and say things at their first call."""

    def __str__(self) -> str:
        return f"{self.reason} ({self.origin.brief})" if self.origin.brief else self.reason


class ObstacleError(Exception):
    def __init__(
        self, reason: str, suits_dynamo: bool = False, operator: str = "", may_pass: bool = False
    ) -> None:
        super().__init__(reason)
        self.obstacle = Obstacle(reason, Origin(), suits_dynamo, operator, may_pass)
