#!/bin/sh
# Sends a patch, from the argument or stdin, to the tool call that runs this command, and prints the result.
PATH=/usr/bin:/bin:$PATH
if [ ! -p "$SPINDLE_PATCH_DIR/requests" ]; then
	echo "apply_patch: this command cannot apply a patch; use the apply_patch tool" >&2
	exit 1
fi
if [ $# -gt 1 ]; then
	echo "usage: apply_patch [PATCH], or with the patch on stdin" >&2
	exit 2
fi
request=$(mktemp -d "$SPINDLE_PATCH_DIR/XXXXXXXX") && mkfifo "$request/status" || exit
trap 'rm -rf "$request"' EXIT
{
	printf '%s\0' "$(pwd -P)"
	if [ $# -eq 1 ]; then printf '%s' "$1"; else cat; fi
} >"$request/patch" || exit
exec 3<>"$request/status"
echo "${request##*/}" >"$SPINDLE_PATCH_DIR/requests" && read -r status <&3 || exit
if [ "$status" = 0 ]; then cat "$request/result"; else cat "$request/result" >&2; fi
exit "$status"
