#!/bin/bash
# The warm protocol in bash, with jq: the checksum and size of each file.
#   scavenge run --glob 'data/*' --warm -- examples/warm/checksum.sh
exec 3<"$SCAVENGE_REQUESTS" 4>"$SCAVENGE_REPLIES"
while IFS= read -r request <&3; do
    file=$(jq -r .input <<<"$request")
    if sum=$(sha256sum <"$file"); then
        jq -cn --arg sum "${sum%% *}" --argjson bytes "$(wc -c <"$file")" \
            '{ok: true, result: {sha256: $sum, bytes: $bytes}}'
    else
        jq -cn --arg file "$file" '{ok: false, error: "cannot read \($file)"}'
    fi >&4
done
