"""The arguments and keywords that many functions share."""
