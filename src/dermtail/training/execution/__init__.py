"""Where training runs, and where its results are kept: tasks, stores, ``torchrun`` and Ray."""
