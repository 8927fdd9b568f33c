#!/usr/bin/env bash
# Runs kcat with these arguments. A producer is fed made-up JSON records, and what a consumer reads is dropped.
set -euo pipefail

records() {
	local actions=(view search add_to_cart checkout refund) regions=(eu-west us-east ap-south) i
	while true; do
		for ((i = 0; i < ${RECORDS_PER_SECOND:-100}; i++)); do
			printf '{"time":%d,"user":"user-%d","action":"%s","region":"%s","path":"/products/%d","status":200,"millis":%d}\n' \
				"$EPOCHSECONDS" $((RANDOM % 5000)) "${actions[RANDOM % 5]}" "${regions[RANDOM % 3]}" $((RANDOM % 300)) $((RANDOM % 900))
		done
		sleep 1
	done
}

exec kcat -q -b "${BOOTSTRAP:-127.0.0.1:9192}" "$@" < <(records) >/dev/null
