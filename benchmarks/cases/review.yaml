# Model-labelled: a model wrote each pair of review.jsonl, and says which half is faulty. No prompt is tuned on them.
workflow: review
cases:
  - name: planted faults
    dataset: review.jsonl
    where: {faulty: true}
    input: {reviewers: [security]}
    files: {app.py: "{{ code }}"}
    expect: [{finding: {file: app.py}}]
    pass_rate: 0.8
  - name: safe look-alikes
    dataset: review.jsonl
    where: {faulty: false}
    input: {reviewers: [security]}
    files: {app.py: "{{ code }}"}
    expect: [{no_findings: true}]
    pass_rate: 0.8
