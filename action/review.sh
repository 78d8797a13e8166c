#!/usr/bin/env bash
# Reviews $WORKSPACE with the team in $CONFIG. $STORE holds the runs of earlier pushes.
set -euo pipefail

if [ ! -d "$CONFIG" ]; then
  echo "::error::The base branch has no such folder as the input \"config\" names."
  exit 1
fi
if [ ! -e "$CONFIG/agents.yaml" ] && [ ! -e "$CONFIG/agents.yml" ]; then
  # Not in the checkout, whose own folders may be named prompts, subagents or workflows.
  team="$STORE-team"
  "$DEEPAGENT" init "$team"
  [ ! -f "$CONFIG/review-dismissed.yaml" ] || cp "$CONFIG/review-dismissed.yaml" "$team"
  CONFIG="$team"
fi
mkdir -p "$STORE"
rm -rf "$CONFIG/.deepagent"
ln -s "$STORE" "$CONFIG/.deepagent"
"$DEEPAGENT" runs --config "$CONFIG" --prune --all --keep 10

read -r -d '' -a more <<< "$ARGS" || true
[ "$FAIL_ON" = never ] || more+=(--fail-on "$FAIL_ON")
# The branch as it is now. The event's base.sha can be older, and would bring in other people's commits.
exec "$DEEPAGENT" review --config "$CONFIG" --workspace "$WORKSPACE" --base "refs/remotes/origin/$BASE_REF" \
  --cache --format github --post github "${more[@]}"
