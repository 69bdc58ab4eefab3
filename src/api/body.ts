import type { z } from 'zod';
import { invalidValue, limitExceeded, messageOf, RequestError } from '../turn/errors.js';
import { type Json, jsonAt, measureJson, readValidJson } from '../turn/json.js';
import type { Limits } from '../turn/limits.js';

/** A parsed value takes many times the memory of its text, so their number is limited along with the body's size. */
const BODY_BYTES_PER_VALUE = 32;
const FEWEST_VALUES = 100_000;

/** Otherwise zod describes every element of a wrong list, which takes seconds for a long one. Its types omit this. */
const FIRST_ISSUE_ONLY: object = { abortEarly: true };

export type Path = (string | number)[];

const valueAt = (root: unknown, path: PropertyKey[]): unknown =>
  path.reduce<unknown>((value, step) => (value as Record<PropertyKey, unknown> | null | undefined)?.[step], root);

export function pathOf(steps: PropertyKey[]): string {
  return steps.map((step, at) => (typeof step === 'number' ? `[${step}]` : (at ? '.' : '') + String(step))).join('');
}

/** Of the ways in which a value fails a union, the one that got furthest. */
function deepestIssue(issue: z.core.$ZodIssue): { path: PropertyKey[]; message: string } {
  const inner = issue.code === 'invalid_union' ? issue.errors.flat().map(deepestIssue) : [];
  const deepest = inner.sort((a, b) => b.path.length - a.path.length)[0];
  return deepest?.path.length ? { path: [...issue.path, ...deepest.path], message: deepest.message } : issue;
}

/** The members of a body, or of one object in it. */
export type BodyFields = Pick<JsonBody, 'field' | 'exact'>;

export class JsonBody {
  private readonly value: Record<string, unknown>;
  private exactValue: Json | undefined;

  constructor(
    private readonly text: string,
    limits: Limits,
    private readonly tellsMissing = false,
  ) {
    const maxValues = Math.max(FEWEST_VALUES, Math.floor(limits.bodyBytes / BODY_BYTES_PER_VALUE));
    const { depth, values } = measureJson(text, { depth: limits.jsonDepth, values: maxValues });
    if (depth > limits.jsonDepth) {
      throw limitExceeded(null, `The body is nested past the limit of ${limits.jsonDepth} levels (--max-json-depth).`);
    }
    if (values > maxValues) {
      throw limitExceeded(null, `The body has more than the limit of ${maxValues} JSON values (--max-body-bytes).`);
    }
    try {
      this.value = JSON.parse(text);
    } catch (error) {
      throw invalidValue(null, `The body is not JSON: ${messageOf(error)}`);
    }
    if (typeof this.value !== 'object' || this.value === null || Array.isArray(this.value)) {
      throw invalidValue(null, 'The body must be a JSON object.');
    }
  }

  /** Unchecked. Null counts as absent. */
  field(name: string): unknown {
    return this.value[name] ?? undefined;
  }

  under(...place: Path): BodyFields {
    return {
      field: (key) => valueAt(this.value, [...place, key]) ?? undefined,
      exact: (...path) => this.exact(...place, ...path),
    };
  }

  without(names: string[]): BodyFields {
    return {
      field: (key) => (names.includes(key) ? undefined : this.field(key)),
      exact: (...path) => this.exact(...path),
    };
  }

  limitLength(name: string, limit: number, flag: string): void {
    const list = this.field(name);
    if (Array.isArray(list) && list.length > limit) {
      throw limitExceeded(name, `The request has ${list.length} ${name}, over the limit of ${limit} (${flag}).`);
    }
  }

  /** Checks the body, or the part of it at `start`. */
  parse<Schema extends z.ZodType>(schema: Schema, ...start: Path): z.infer<Schema> {
    const result = schema.safeParse(valueAt(this.value, start), FIRST_ISSUE_ONLY);
    if (result.success) return result.data;
    const issue = deepestIssue(result.error.issues[0] as z.core.$ZodIssue);
    const path = [...start, ...issue.path];
    const param = pathOf(path);
    if (this.tellsMissing && typeof path.at(-1) === 'string' && valueAt(this.value, path) == null) {
      throw new RequestError(400, 'missing_required_parameter', `${param} is missing.`, param);
    }
    throw invalidValue(param, `${param}: ${issue.message}`);
  }

  /** With its key order and number spelling. The first call reads the body again. */
  exact(...path: Path): Json | undefined {
    this.exactValue ??= readValidJson(this.text);
    return jsonAt(this.exactValue, ...path);
  }
}
