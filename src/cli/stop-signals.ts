/** Lets a command clean up before a signal ends it. */
import { constants } from 'node:os';

type SignalListener = (name: NodeJS.Signals) => void;

const STOP_SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP'];

/** Ends the process as the signal would have, so that a shell also stops the loop or script around it. */
function endBy(name: NodeJS.Signals): void {
  process.exitCode = 128 + constants.signals[name];
  if (STOP_SIGNALS.includes(name)) process.kill(process.pid, name);
}

/** A listener for signals. The first one calls `stop`, and a second one `end`. */
export function stopThenEnd(stop: SignalListener, end: SignalListener): SignalListener {
  let firstAt: number | undefined;
  return (name) => {
    firstAt ??= performance.now();
    // npm passes on a Ctrl-C that the terminal has already delivered.
    if (performance.now() - firstAt > 300) end(name);
    else stop(name);
  };
}

export class StopSignals {
  private readonly stop = new AbortController();
  readonly signal = this.stop.signal;
  /** While it is set, it gets the signals, and they stop nothing. */
  relay: SignalListener | undefined;
  private readonly stopOrEnd = stopThenEnd(
    (name) => this.stop.abort(name),
    (name) => this.end(name),
  );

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

  private readonly take = (name: NodeJS.Signals): void => (this.relay ?? this.stopOrEnd)(name);

  private end(name: NodeJS.Signals | undefined): void {
    for (const each of STOP_SIGNALS) process.off(each, this.take);
    if (name) endBy(name);
  }
}
