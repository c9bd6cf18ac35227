"""Language models: open one with `load`, then `generate` or `chat`. See docs/language-models.md."""

from rushlight.llm.generation import Generation, Token
from rushlight.llm.loading import load
from rushlight.llm.model import LanguageModel

__all__ = ["Generation", "LanguageModel", "Token", "load"]
