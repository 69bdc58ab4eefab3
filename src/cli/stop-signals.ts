/** Lets a command clean up before a signal ends it. */
import { constants } from 'node:os';

const STOP_SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP'];

/** Ends the process as the signal would have, so that a shell also stops the loop or script around it. */
function endBy(name: NodeJS.Signals): void {
  process.exitCode = 128 + constants.signals[name];
  if (STOP_SIGNALS.includes(name)) process.kill(process.pid, name);
}

export class StopSignals {
  private readonly stop = new AbortController();
  readonly signal = this.stop.signal;
  /** While it is set, it gets the signals, and they stop nothing. */
  relay: ((name: NodeJS.Signals) => void) | undefined;
  private firstAt = 0;

  /** Runs `work`, whose `signal` fires at the first signal. The process ends when the work has, or at a second signal. */
  static async around(work: (stops: StopSignals) => Promise<NodeJS.Signals | undefined>): Promise<void> {
    const stops = new StopSignals();
    for (const name of STOP_SIGNALS) process.on(name, stops.take);
    // Node ignores SIGPIPE, so a reader that has left, such as `head`, shows as an error.
    for (const stream of [process.stdout, process.stderr]) stream.on('error', () => stops.stop.abort('SIGPIPE'));
    let ending: NodeJS.Signals | undefined;
    try {
      ending = await work(stops);
    } catch (error) {
      if (!stops.signal.aborted) throw error;
    }
    stops.end(stops.signal.reason ?? ending);
  }

  private readonly take = (name: NodeJS.Signals): void => {
    if (this.relay) this.relay(name);
    else if (!this.signal.aborted) {
      this.firstAt = performance.now();
      this.stop.abort(name);
    }
    // npm passes on a Ctrl-C that the terminal has already delivered.
    else if (performance.now() - this.firstAt > 300) this.end(name);
  };

  private end(name: NodeJS.Signals | undefined): void {
    for (const each of STOP_SIGNALS) process.off(each, this.take);
    if (name) endBy(name);
  }
}
