"""GGUF, llama.cpp's format: a model's settings, tokenizer and weights in one file."""

from rushlight.llm.gguf.reading import read_gguf

__all__ = ["read_gguf"]
