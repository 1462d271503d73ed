"""The conclusion and the table of a plan's results on piles."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from robust_perception.planning.pile_prediction import PileOutcome, compute_green_fraction

MIN_GREEN_FRACTION = 0.5  # At which the tolerance counts as met: nearly every image then has a green.
PILE_TABLE_COLUMNS = ("piles", "pickable parts", "green", "images with a green", "wrong greens", "reasons")


def summarize_piles(piles: list[PileOutcome]) -> str:
    """State whether the tolerance can be met, the green fraction by distance and by finish, and the main cause."""
    if not any(pile.pickable_count for pile in piles):
        return "No part in the piles is both uncovered and within the model's viewing region. Give more --piles."
    by_distance = {key: compute_green_fraction(group) for key, group in _group_piles(piles, "distance").items()}
    by_finish = {key: compute_green_fraction(group) for key, group in _group_piles(piles, "finish").items()}
    passing_distances = [distance for distance, fraction in by_distance.items() if fraction >= MIN_GREEN_FRACTION]
    if len(passing_distances) == len(by_distance):
        conclusion = "The tolerance can be met over the whole range."
    elif passing_distances:
        distance_text = " and ".join(f"{distance:.3g}" for distance in passing_distances)
        conclusion = f"The tolerance can be met at {distance_text} m, but not over the whole range."
    else:
        conclusion = f"The tolerance is not met for {MIN_GREEN_FRACTION:.0%} of the pickable parts."
    distance_details = ", ".join(f"{fraction:.0%} at {distance:.3g} m" for distance, fraction in by_distance.items())
    finish_details = ", ".join(f"{fraction:.0%} if {finish}" for finish, fraction in by_finish.items())
    sentences = [
        conclusion,
        f"Green results: {compute_green_fraction(piles):.0%} of {sum(pile.pickable_count for pile in piles)} pickable "
        f"parts ({distance_details}; {finish_details}).",
    ]
    if cause := format_common_reasons((pile.reason_counts for pile in piles), max_count=1):
        sentences.append(f"Main cause of the rest: {cause}.")
    if wrong_green_count := sum(pile.wrong_green_count for pile in piles):
        sentences.append(f"Greens outside the tolerance: {wrong_green_count}.")
    return " ".join(sentences)


def build_pile_rows(piles: list[PileOutcome]) -> list[list[object]]:
    """Return the values of PILE_TABLE_COLUMNS for each distance, for each finish, and for all piles."""
    groups = [(f"at {distance:.3g} m", group) for distance, group in _group_piles(piles, "distance").items()]
    groups += [*_group_piles(piles, "finish").items(), ("all", piles)]
    return [
        [
            name,
            sum(pile.pickable_count for pile in group),
            f"{compute_green_fraction(group):.0%}",
            f"{sum(pile.green_count > 0 for pile in group)} of {len(group)}",
            sum(pile.wrong_green_count for pile in group),
            format_common_reasons(pile.reason_counts for pile in group) or None,
        ]
        for name, group in groups
    ]


def format_common_reasons(reason_counts: Iterable[Counter[str]], max_count: int = 3) -> str:
    """List the most frequent codes. Ties are in alphabetical order."""
    totals = sum(reason_counts, Counter[str]())
    return ", ".join(sorted(totals, key=lambda code: (-totals[code], code))[:max_count])


def _group_piles(piles: list[PileOutcome], attribute: str) -> dict[Any, list[PileOutcome]]:
    groups = defaultdict(list)
    for pile in piles:
        groups[getattr(pile, attribute)].append(pile)
    return groups
