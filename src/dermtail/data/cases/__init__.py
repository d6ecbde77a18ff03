"""A case is one image or one lesion, with named inputs: images of each modality, and metadata."""
