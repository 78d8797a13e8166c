name: deepagent review
description: Reviews a pull request with the base branch's team of agents, and comments on it.
inputs:
  anthropic-api-key:
    description: A key, for Claude models.
  openai-api-key:
    description: A key, for OpenAI's models.
  gemini-api-key:
    description: A key, for Gemini models.
  api-key:
    description: A key for any other model. Its entry in agents.yaml names REVIEW_API_KEY as its api_key_env.
  config:
    description: The folder of agents.yaml. Without that file, the starter team is used.
    default: .
  fail-on:
    description: The least severity that fails the job (low, medium, high or critical), or "never".
    default: high
  args:
    description: More flags for "deepagent review", separated by spaces, such as "--max-cost 2".
  workspace:
    description: A checkout of the pull request with all its history, if an earlier step has prepared one for --prove.
  github-token:
    description: The token for the checkouts and the comments.
    default: ${{ github.token }}
outputs:
  skipped:
    description: '"true" if a fork or a bot gave the job no key, so that nothing was reviewed.'
    value: ${{ steps.gate.outputs.skipped }}
runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/gate.sh"'
      env:
        HAS_KEY: ${{ format('{0}{1}{2}{3}', inputs.anthropic-api-key, inputs.openai-api-key, inputs.gemini-api-key, inputs.api-key) != '' }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        GETS_NO_SECRETS: ${{ github.event.pull_request.head.repo.full_name != github.repository || github.actor == 'dependabot[bot]' }}
    - name: Check out the config, from the base branch
      if: steps.gate.outputs.skipped == 'false'
      uses: actions/checkout@v4
      with:
        ref: ${{ github.event.pull_request.base.ref }}
        path: .deepagent-review/trusted
        token: ${{ inputs.github-token }}
        persist-credentials: false
    # The head, not the job's merge commit: its lines are those that comments name.
    - name: Check out the change
      if: steps.gate.outputs.skipped == 'false' && inputs.workspace == ''
      uses: actions/checkout@v4
      with:
        ref: ${{ github.event.pull_request.head.sha }}
        path: .deepagent-review/change
        fetch-depth: 0
        token: ${{ inputs.github-token }}
        persist-credentials: false
    - id: python
      if: steps.gate.outputs.skipped == 'false'
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install deepagent
      if: steps.gate.outputs.skipped == 'false'
      shell: bash
      working-directory: ${{ runner.temp }}
      run: |
        "$PYTHON" -m venv deepagent
        deepagent/bin/pip install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "${GITHUB_ACTION_PATH}[mcp,google,landlock]"
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
    - if: steps.gate.outputs.skipped == 'false'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/deepagent-store
        key: deepagent-${{ github.job }}-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: deepagent-${{ github.job }}-${{ github.event.pull_request.number }}-
    - name: Review
      if: steps.gate.outputs.skipped == 'false'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/review.sh"'
      env:
        DEEPAGENT: ${{ runner.temp }}/deepagent/bin/deepagent
        STORE: ${{ runner.temp }}/deepagent-store
        CONFIG: .deepagent-review/trusted/${{ inputs.config }}
        WORKSPACE: ${{ inputs.workspace || '.deepagent-review/change' }}
        BASE_REF: ${{ github.event.pull_request.base.ref }}
        FAIL_ON: ${{ inputs.fail-on }}
        ARGS: ${{ inputs.args }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        ANTHROPIC_API_KEY: ${{ inputs.anthropic-api-key }}
        OPENAI_API_KEY: ${{ inputs.openai-api-key }}
        GEMINI_API_KEY: ${{ inputs.gemini-api-key }}
        REVIEW_API_KEY: ${{ inputs.api-key }}
    # A review with findings fails its step, and is the one most worth keeping.
    - if: always() && steps.gate.outputs.skipped == 'false'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/deepagent-store
        key: deepagent-${{ github.job }}-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}
