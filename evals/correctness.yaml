# yaml-language-server: $schema=../schemas/cases.schema.json
workflow: review
cases:
  - name: a loop that runs past the end
    tags: [easy]
    input: {reviewers: [correctness]}
    files:
      sums.py: |
        def total(prices):
            result = 0
            for index in range(len(prices) + 1):
                result += prices[index]
            return result
    expect: [{finding: {file: sums.py, line: 3}}]
  - name: a mean that handles no values
    input: {reviewers: [correctness]}
    files:
      sums.py: |
        def mean(values: list[float]) -> float | None:
            """None if there are no values."""
            return sum(values) / len(values) if values else None
    expect: [{no_findings: true}]
