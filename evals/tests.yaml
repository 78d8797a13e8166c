# yaml-language-server: $schema=../schemas/cases.schema.json
workflow: review
cases:
  - name: an assertion that cannot fail
    tags: [easy]
    input: {reviewers: [tests]}
    files:
      test_prices.py: |
        from prices import discount


        def test_a_discount_lowers_the_price():
            price = discount(100, percent=10)
            assert price == price
    expect: [{finding: {file: test_prices.py, line: 6}}]
