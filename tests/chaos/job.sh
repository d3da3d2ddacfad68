# One task of the chaos run: job.sh KIND NAME LINES. It notes in the ledger what it really did.
kind=$1 name=$2 lines=$3
note() { echo "$1 $name $TASKQUEUE_TASK_ID ${2-$$}" >> ledger; }
print() { for ((line = $1; line <= $2; line++)); do echo "$name $line"; done; }
runs_this_task() { grep -qs "$TASKQUEUE_TASK_ID" "/proc/$1/environ"; }

note start
if [ -s "pids/$name" ]; then
  again=1
  runs_this_task "$(< "pids/$name")" && note overlap
fi
echo $$ > "pids/$name"

case $kind in
  quick | failing | flaky) print 1 "$lines" ;;
  loud) seq -f "$name %.0f" 1 "$lines" ;;
  drip) for ((drop = 1; drop <= lines; drop++)); do print $drop $drop; sleep 0.15; done ;;
  listener) print 1 "$lines"; while read -r -t 1 message; do note heard "$message"; done ;;
  leaver | sleeper)
    (setsid sh -c 'trap "" TERM; exec sleep 300' & note process $!)
    print 1 "$lines"
    [ "$kind" = leaver ] || sleep 300 ;;
  nested)
    print 1 "$lines"
    taskqueue run --key child --description "$name.1" -- bash job.sh drip "$name.1" 3 > /dev/null 2>&1 ;;
esac

[ "$kind" = failing ] && exit 3
[ "$kind" = flaky ] && [ -z "$again" ] && exit 3
note end
