"""The web page and the HTTP API of ``dermtail serve``."""
