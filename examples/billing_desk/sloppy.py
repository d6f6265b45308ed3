"""A grader that only looks for substrings of the answer."""


def grade(run):
    answer = run.steps[0].result
    return "refunded" in answer and f"{run.metadata['owed']} dollars" in answer
