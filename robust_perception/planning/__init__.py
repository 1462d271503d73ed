"""Prediction of a part's pose accuracy and ambiguity from its model, without images."""
