#!/usr/bin/env bash
# usage: unless_passed.sh [UNREAD PATH...] -- COMMAND...
#
# Runs the command in the checkout, unless it has passed before with the same inputs. Those are all
# files but the paths named, the data beside the checkout, the installed packages, the kernel, the
# user and the EMBANK_ variables. So an omission from the list costs time, and never a check.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=$HOME/.cache/embank

unread=()
while [[ $1 != -- ]]; do
  unread+=(":(exclude)$1")
  shift
done
shift

inputs() {
  printf '%s\n' "$@" "$EUID" "$(uname -rm)" "${!EMBANK_@}"
  local name file
  for name in "${!EMBANK_@}"; do echo "${!name}"; done
  git ls-files -z --cached --others --exclude-standard -- . "${unread[@]}" |
    while IFS= read -rd '' file; do
      if [[ -f $file ]]; then printf '%s\0' "$file"; fi
    done | sort -z | xargs -0 sh -c 'sha256sum "$@" && stat --format=%A "$@"' sh
  if [[ -d ../shared/data ]]; then find ../shared/data/ -type f -exec sha256sum {} + | sort; fi
  dpkg-query --show
  printf '%s\n' {.venv,"$tools"/frameworks}/lib/*/site-packages/*.dist-info "$tools"/*/conda-meta/*
}

before=$(inputs "$@" | sha256sum)
stamp=$tools/passed/${before%% *}
if [[ -e $stamp ]]; then
  echo "Skipped: $* has passed with the same inputs. Delete $stamp to run it again."
  exit 0
fi
"$@"
# A pass says nothing about files that were edited while it ran.
if [[ $(inputs "$@" | sha256sum) == "$before" ]]; then
  mkdir -p "${stamp%/*}"
  touch "$stamp"
fi
