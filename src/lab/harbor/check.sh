#!/bin/sh
# Runs a Harbor task's tests and prints their rewards as TAP. A reward of 1 or more passes.
here=$(dirname "$0")
cp -R "$here/tests/." /tests/ && chmod +x /tests/test.sh || exit 2
# shellcheck source=/dev/null
. "$here/environment"

# Harbor ignores the script's exit status.
/tests/test.sh >/logs/verifier/test-stdout.txt 2>&1
cat /logs/verifier/test-stdout.txt >&2

if [ -s /logs/verifier/reward.json ]; then
  rewards=$(tr -d '{}\n\r' </logs/verifier/reward.json | tr ',' '\n')
elif [ -s /logs/verifier/reward.txt ]; then
  rewards="reward: $(tr -d '\n\r' </logs/verifier/reward.txt)"
else
  echo "Bail out! tests/test.sh wrote no reward"
  exit 2
fi

# With the plan first, a pass needs no control to show that the checks ran to their end.
echo "1..$(printf '%s\n' "$rewards" | grep -c '')"
printf '%s\n' "$rewards" | awk '
  {
    name = $0; sub(/:[^:]*$/, "", name); gsub(/^[ \t"]+|[ \t"]+$/, "", name)
    value = $0; sub(/^.*:/, "", value); gsub(/[ \t]/, "", value)
    if (value !~ /^-?[0-9.]+([eE][-+]?[0-9]+)?$/) { print "Bail out! a reward is not a number: " $0; exit 2 }
    print (value + 0 >= 1 ? "ok " : "not ok ") NR " - " name
    print "# reward: " value
  }'
