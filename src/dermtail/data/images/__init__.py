"""Finding, decoding, preprocessing and fingerprinting images."""
