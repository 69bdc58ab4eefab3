/** Time limits that a pause of the process, as by SIGSTOP or a suspended machine, does not use up. */

/** A pause of any length costs one of these parts of a limit. */
const TICKS = 20;
const SHORTEST_TICK_MS = 5;

export type StopTimer = () => void;

/** Counts the ticks of an interval, because a plain timer would fire as soon as a paused process goes on. */
export function startTimer(ms: number, onExpiry: () => void): StopTimer {
  let ticksLeft = Math.max(1, Math.min(TICKS, Math.floor(ms / SHORTEST_TICK_MS)));
  const timer = setInterval(
    () => {
      if (--ticksLeft > 0) return;
      clearInterval(timer);
      onExpiry();
    },
    Math.ceil(ms / ticksLeft),
  );
  return () => clearInterval(timer);
}

/** For work that only computes, and so cannot have taken longer than the process has used a CPU. */
export function startStopwatch(): () => number {
  const [start, cpuAtStart] = [performance.now(), process.cpuUsage()];
  return () => {
    const { user, system } = process.cpuUsage(cpuAtStart);
    return Math.min(performance.now() - start, (user + system) / 1000);
  };
}
