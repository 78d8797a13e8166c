#!/usr/bin/env bash
# Decides whether the action has anything to review with.
set -euo pipefail

if [ -z "$PULL_REQUEST" ]; then
  echo "::error::This action reviews pull requests. Run it with \"on: pull_request\"."
  exit 1
fi
if [ "$HAS_KEY" = true ]; then
  echo "skipped=false" >> "$GITHUB_OUTPUT"
elif [ "$GETS_NO_SECRETS" = true ]; then
  message="Nothing was reviewed: a pull request from a fork or from Dependabot gets no secrets, so there is no key."
  echo "::warning title=Review skipped::$message"
  echo "$message" >> "$GITHUB_STEP_SUMMARY"
  echo "skipped=true" >> "$GITHUB_OUTPUT"
else
  # A misspelt secret must not look like a review that passed.
  echo "::error::No key was given. Set anthropic-api-key, openai-api-key, gemini-api-key or api-key from a secret."
  exit 1
fi
