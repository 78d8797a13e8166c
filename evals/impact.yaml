# yaml-language-server: $schema=../schemas/cases.schema.json
workflow: review
cases:
  - name: a caller of a renamed function
    input: {base: main, reviewers: [impact]}
    before:
      prices.py: |
        def total(items):
            return sum(items)
      cart.py: &cart |
        import prices


        def checkout(items):
            return prices.total(items)
    files:
      prices.py: |
        def grand_total(items):
            return sum(items)
      cart.py: *cart
    expect: [{finding: {file: cart.py, line: 5}}]
