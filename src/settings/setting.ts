/** What a row of the table of settings can say, and the type of the value that follows from it. */

/** The texts are Markdown, for the docs. `--help` prints them without links and backticks. */
interface Usage {
  /** The value's name in `--help`, then its parser or its choices. A setting without a value is a switch. */
  value?: readonly [name: string, syntax?: ((text: string) => unknown) | readonly string[]];
  /** As a user would type it. */
  default?: string | number | boolean;
  /** What the default means, or what holds while the setting is absent. */
  defaultHelp?: string;
  /** A switch that leaves this out has only its `--no-` form. */
  help?: string;
  /** Sentences that the docs add to the help. */
  docs?: string;
}

/** Where the worker's flag differs from that of `serve`. */
interface WorkerSetting extends Usage {
  /** The flag's place among the worker's arguments. The order is released, so a new flag takes the next number. */
  position: number;
  required?: true;
}

export interface Setting extends Usage {
  /** The help of a switch's `--no-` form. */
  off?: string;
  /** Settings that cannot be given with this one. */
  conflicts?: readonly string[];
  /** False: `serve` has no such flag, and works out the value for the worker. */
  serve?: false;
  /**
   * Present: the worker has the flag, and `serve` passes it whenever it has a value. A `--worker-bin` may not know a
   * new flag, so the default of a new one belongs in here, where `serve` does not see it.
   */
  worker?: WorkerSetting;
  /** The name under which the addon's `loadEngine` reads the value. The addon ignores a name that it does not know. */
  engine?: string;
  /** True: `rekindle bench` has the flag. */
  bench?: true;
}

export type ValueOf<Row> = Row extends { value: readonly [string, (text: string) => infer Parsed] }
  ? Parsed
  : Row extends { value: readonly [string, ReadonlyArray<infer Choice>] }
    ? Choice
    : Row extends { value: unknown }
      ? string
      : boolean;
