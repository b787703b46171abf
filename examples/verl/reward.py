"""Gives 1 to a reply whose last "#### NUMBER" is the ground truth, which is how GSM8K marks an answer."""

import re
from typing import Any

MARKED_NUMBER = re.compile(r"####\s*\$?(-?[\d,]*\.?\d+)")


def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> dict[str, float]:
    answers = MARKED_NUMBER.findall(solution_str)
    right = bool(answers) and float(answers[-1].replace(",", "")) == float(str(ground_truth).replace(",", ""))
    return {"score": float(right), "has_answer": float(bool(answers))}
