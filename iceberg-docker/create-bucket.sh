#!/bin/sh
# Gives the SeaweedFS at $MASTER the table bucket `lake`, and waits until it can store files.
set -eu

# It exits with 0 even when its command fails, so only its output tells.
weed_shell() {
  echo "$*" | weed shell -master="$MASTER"
}

has_bucket() {
  weed_shell s3tables.bucket -account admin -list | grep -q 'Name: lake$'
}

for _ in $(seq 120); do
  if ! has_bucket; then
    weed_shell s3tables.bucket -account admin -create -name lake
  elif weed_shell volume.list | grep -q DataNode; then
    exit 0
  fi
  sleep 1
done
echo "SeaweedFS at $MASTER refuses the bucket, or has no volume server" >&2
exit 1
