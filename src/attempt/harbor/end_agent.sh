# shellcheck shell=sh disable=SC3013 # dash, BusyBox and bash all have -ef
# Ends the agent's own process and those that it is waiting for, and leaves what it has put in the background.
# It uses only the shell's built-in commands, since the agent may have replaced any program.
read -r agent </dev/shm/labctl-agent && kill -STOP "$agent" || exit 0

# is_left_running PROCESS_FOLDER IGNORED_SIGNALS
is_left_running() {
  # This one passes the agent's output on, and goes on reading for the others.
  [ "$1/fd/0" -ef "/proc/$agent/fd/1" ] && return
  # A shell gives a background job no input, and has it ignore SIGINT. Node undoes the second, so its output decides.
  [ "$1/fd/0" -ef /dev/null ] && { [ $((0x${2#????????} & 2)) != 0 ] || ! [ "$1/fd/1" -ef "/proc/$agent/fd/1" ]; }
}

ended=" $agent "
before=
while [ "$ended" != "$before" ]; do
  before=$ended
  for process in /proc/[0-9]*; do
    pid=${process#/proc/} parent='' ignored=0000000000000000
    case $ended in *" $pid "*) continue ;; esac
    [ -r "$process/status" ] || continue
    while read -r key value; do
      case $key in PPid:) parent=$value ;; SigIgn:) ignored=$value ;; esac
    done <"$process/status"
    case $ended in *" $parent "*) ;; *) continue ;; esac
    is_left_running "$process" "$ignored" || { kill -STOP "$pid"; ended="$ended$pid "; }
  done
done
# shellcheck disable=SC2086 # one word for each process
kill -KILL $ended
