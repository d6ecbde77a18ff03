"""Runs PROGRAM with the globals GIVEN, and writes its output to LOG. conftest.py supplies the capitals."""

# ruff: noqa: F821

import gc
import os
import runpy
from unittest import mock

os.environ["DERMTAIL_CACHE"] = str(LOG.with_name("cache"))
gc.freeze()  # A collection would copy every page that this process shares with the one that forked it.
with LOG.open("w") as log, mock.patch("dermtail.pipeline.pool.write_report"):
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    runpy.run_path(str(PROGRAM), GIVEN)
