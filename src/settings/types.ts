/** The parsed settings that each reader gets, as types that follow from the table. */
import type { ValueOf } from './setting.js';
import type { GROUPS } from './table.js';

type Groups = typeof GROUPS;
/** A union of parameter types is inferred as their intersection. */
type Table = { [Title in keyof Groups]: (rows: Groups[Title]) => void }[keyof Groups] extends (rows: infer All) => void
  ? All
  : never;

/** The settings whose rows have this shape. */
type Having<Shape> = { [Name in keyof Table]: Table[Name] extends Shape ? Name : never }[keyof Table];

/** Those that are `Certain` always have a value. */
type Values<Names extends keyof Table, Certain> = { [Name in Names]?: ValueOf<Table[Name]> } & {
  [Name in Extract<Names, Certain>]: ValueOf<Table[Name]>;
};

type CertainInServe = Having<{ default: unknown }>;
type CertainInWorker = CertainInServe | Having<{ worker: { default: unknown } | { required: true } }>;

export type ServeSettings = Values<Exclude<keyof Table, Having<{ serve: false }>>, CertainInServe>;
export type WorkerSettings = Values<Having<{ worker: unknown }>, CertainInWorker>;
export type BenchSettings = Values<Having<{ bench: true }>, CertainInWorker>;

/** Under the addon's names. */
export type EngineSettings = {
  [Name in keyof Table as Table[Name] extends { engine: infer Option extends string } ? Option : never]?: ValueOf<
    Table[Name]
  >;
};
