import { type ChildProcess, spawn } from 'node:child_process';

/**
 * Waits for a line, which says that the child has exited. Input that ends without one says that the server is gone.
 * It is a shell because that costs a millisecond and a megabyte, and works whatever state the child is in.
 */
const SCRIPT = `
read -r line && exit
family() {
  echo "$1"
  for child in $(cat /proc/"$1"/task/*/children); do family "$child"; done
}
pids=$(family "$1")
kill -TERM $pids
kill -CONT $pids
tenths=$2
while [ -n "$pids" ] && [ $((tenths -= 1)) -ge 0 ]; do
  sleep 0.1
  pids=$(for pid in $pids; do kill -0 "$pid" && echo "$pid"; done)
done
kill -KILL $pids
[ -z "$3" ] || rm -rf -- "$3"
`;

/**
 * If this process ends first, even by SIGKILL, the child and its descendants get SIGTERM, and SIGKILL after `graceMs`.
 * Then the child's `scratchFolder` is removed.
 */
export function tether(child: ChildProcess, graceMs: number, scratchFolder = ''): void {
  if (child.pid === undefined || child.exitCode !== null || child.signalCode !== null) return;
  const args = ['rekindle-tether', `${child.pid}`, `${Math.ceil(graceMs / 100)}`, scratchFolder];
  // Detached, so that a signal to the whole process group spares it.
  const shell = spawn('/bin/sh', ['-c', SCRIPT, ...args], { stdio: ['pipe', 'ignore', 'ignore'], detached: true });
  // Without a shell, the child still sees its own input end.
  shell.on('error', () => {});
  shell.stdin?.on('error', () => {});
  shell.unref();
  child.once('exit', () => shell.stdin?.end('\n'));
}
