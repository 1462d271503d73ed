"""Förstner's self-diagnosis: precision, testability, sensitivity, the reasons and the decision."""
