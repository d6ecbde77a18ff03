"""Several data sets as one: the file that lists them, and how they are joined."""
