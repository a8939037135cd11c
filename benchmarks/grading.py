"""How well Granite's own answers are graded when Granite restates them: `python -m benchmarks.grading`."""

from tests.facts.test_restating import grade_granite
from tests.support.llama import llama_server

if __name__ == "__main__":
    with llama_server(temperature=0) as model:
        answers, right, wrong_credit = grade_granite(model)
    print(f"{right} of {answers} answers are graded right; {wrong_credit} facts earn credit wrongly")
