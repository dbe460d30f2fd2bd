#!/bin/bash
# A custom plugin for node-problem-detector, which takes exit 0 for healthy, 1 for a problem and
# any other for unknown. Its stdout becomes the condition's message. See docs/guides/drain.md.
#
# With --strict, the lack of a verdict is a problem too.
set -u

# This ends before the plugin's own timeout, which would be unknown even with --strict.
report=$(timeout --kill-after=2 10 nvlinkmon status 2>&1)
status=$?
((status != 0)) || exit 0

# A broken Python exits with 1 too, so there has to be a finding.
((status == 1)) && grep --max-count=1 ': FAIL ' <<<"$report" && exit 1

echo "$report" >&2
grep --max-count=1 '^unknown: ' <<<"$report" || echo "unknown: exit $status"
[[ $* == --strict ]] && exit 1
exit 2
