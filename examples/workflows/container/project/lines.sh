#!/bin/bash
# lines.sh FILE: its number of lines, and the image that counted them.
mapfile -t lines <"$1" || exit
echo "{\"lines\": ${#lines[@]}, \"image\": \"${APPTAINER_NAME:-${SINGULARITY_NAME:-}}\"}" >"$SCAVENGE_OUTPUT/result.json"
