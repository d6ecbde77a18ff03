"""The predictions table, where training ends and fusion, scoring and reports begin. Nothing here imports torch."""
