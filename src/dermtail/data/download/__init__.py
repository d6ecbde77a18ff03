"""The public data sets, and fetching them."""
