"""Language models: open one with `load`, then `generate` or `chat`. See docs/language-models.md."""
