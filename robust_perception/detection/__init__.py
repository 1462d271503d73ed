"""Online detection: view classification, matching, alignment, scoring and instance assignment."""
