"""The model folder, and predicting from it."""
