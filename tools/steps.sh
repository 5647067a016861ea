# shellcheck shell=bash
# Runs commands side by side, and prints the output and the time of each as it ends.

step_processes=()
step_logs=

run_step() {
  local log=$step_logs/$1 outcome=passed status
  local TIMEFORMAT='%0R s; processor time %0U s, and %0S s in the kernel'
  set +e
  { time { (set -e; "${@:2}") &>"$log"; }; } 2>"$log.time"
  status=$?
  ((status == 0)) || outcome=FAILED
  {
    flock 9
    echo
    printf '== %-10s %s in %s\n' "$1" "$outcome" "$(<"$log.time")" | tee -a "$step_logs/summary"
    cat "$log"
  } 9<"$step_logs"
  return $status
}

# start_after PROCESS NAME COMMAND...
start_after() {
  [[ -n $step_logs ]] || step_logs=$(mktemp -d)
  (
    trap - INT QUIT # The shell has commands in the background ignore these.
    [[ -z $1 ]] || tail --pid="$1" --sleep-interval=0.2 --follow /dev/null
    run_step "${@:2}"
  ) &
  step_processes+=($!)
}

# start_step NAME COMMAND...
start_step() { start_after "" "$@"; }

# The same, but it begins when the step before it has ended, whether that has passed or not.
then_step() { start_after "${step_processes[-1]}" "$@"; }

# Waits for all steps, ends with a line for each, and fails if any has failed.
await_steps() {
  local process status=0
  for process in "${step_processes[@]}"; do wait "$process" || status=1; done
  if ((${#step_processes[@]} > 1)); then
    echo
    cat "$step_logs/summary"
  fi
  rm -r "$step_logs"
  step_processes=() step_logs=
  return $status
}
