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
    """The operator that is to blame, if one is."""

    def __str__(self) -> str:
        return f"{self.reason} ({self.origin.brief})" if self.origin.brief else self.reason


class ObstacleError(Exception):
    def __init__(self, reason: str, suits_dynamo: bool = False, operator: str = "") -> None:
        super().__init__(reason)
        self.reason, self.suits_dynamo, self.operator = reason, suits_dynamo, operator

    def at(self, origin: Origin) -> Obstacle:
        return Obstacle(self.reason, origin, self.suits_dynamo, self.operator)
