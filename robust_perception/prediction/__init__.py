"""The trained model, its file format, and the training stages: view sampling, view classes and statistics."""
