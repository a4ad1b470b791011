"""Generates text from a model that `firesteel-llm export` wrote. Nothing here imports torch."""

from firesteel.llm._engine import Engine, Sampling, TextStream, TokenStream
from firesteel.llm._model import QueueFull
from firesteel.llm._tokenizer import PromptTooLong

__all__ = ["Engine", "PromptTooLong", "QueueFull", "Sampling", "TextStream", "TokenStream"]
