import { invalidValue, RequestError } from '../../../turn/errors.js';
import type { Call } from '../../route.js';
import type { Entry } from '../items/schema.js';

export function listOf(entries: Entry[], hasMore: boolean): object {
  const data = entries.map((entry) => entry.item);
  return { object: 'list', data, first_id: data[0]?.id ?? null, last_id: data.at(-1)?.id ?? null, has_more: hasMore };
}

export function integerQuery(call: Call, name: string, least: number, most: number): number | undefined {
  const text = call.query(name);
  if (text === undefined) return undefined;
  if (/^-?\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw invalidValue(name, `${name} must be an integer from ${least} to ${most}.`);
}

/** The page of a stored list that the query asks for. */
export function pageOf(call: Call, list: string): object {
  const [order = 'desc', after] = [call.query('order'), call.query('after')];
  if (order !== 'asc' && order !== 'desc') throw invalidValue('order', 'order must be "asc" or "desc".');
  const page = call.store.items.page(list, { limit: integerQuery(call, 'limit', 1, 100) ?? 20, order, after });
  if (!page) throw new RequestError(404, 'not_found', `The list has no item "${after}".`, 'after');
  return listOf(page.entries, page.hasMore);
}
