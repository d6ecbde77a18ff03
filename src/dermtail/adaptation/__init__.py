"""Fitting a finished model to one clinic, from a few hundred of its labelled cases."""
