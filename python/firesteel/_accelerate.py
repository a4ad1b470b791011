"""accelerate, and so transformers' Trainer, take only the backends in an enumeration of theirs."""

_NAME = "FIRESTEEL"


def register_with_accelerate() -> None:
    """Lets accelerate and Trainer take "firesteel" where they take a backend's name."""
    from accelerate.utils import DynamoBackend

    if _NAME in DynamoBackend:
        return
    member = str.__new__(DynamoBackend, _NAME)
    member._name_ = member._value_ = _NAME
    setattr(DynamoBackend, _NAME, member)
    # An enumeration asks this about a value that it lacks.
    earlier = DynamoBackend._missing_
    DynamoBackend._missing_ = lambda value: member if value == _NAME else earlier(value)
