/** The grammar of a Responses stream. Every stream in the tests goes through `checkStream`. */
import { expect } from 'vitest';

/** The events between an item's `added` and its `done`, as a pattern over their names, each followed by a space. */
const INNER_EVENTS = {
  message: 'content_part.added (output_text.delta )+output_text.done content_part.done ',
  reasoning:
    'reasoning_summary_part.added (reasoning_summary_text.delta )+reasoning_summary_text.done reasoning_summary_part.done ',
  function_call: '(function_call_arguments.delta )+function_call_arguments.done ',
  custom_tool_call: '(custom_tool_call_input.delta )+custom_tool_call_input.done ',
  mcp_call: '@.in_progress (mcp_call_arguments.delta )+mcp_call_arguments.done END',
  mcp_list_tools: '@.in_progress END',
  mcp_approval_request: '',
  compaction: '',
  web_search_call: '@.in_progress (@.searching )?END',
  code_interpreter_call: '@.in_progress (@.interpreting )?END',
  file_search_call: '@.in_progress (@.searching )?END',
  image_generation_call: '@.in_progress (@.generating (@.partial_image )*)?END',
};

/** For each kind that has deltas: the member of its `.done` event, and the same value in the finished item. */
const STREAMED = {
  message: ['text', (item) => item.content[0].text],
  reasoning: ['text', (item) => item.summary[0].text],
  function_call: ['arguments', (item) => item.arguments],
  custom_tool_call: ['input', (item) => item.input],
  mcp_call: ['arguments', (item) => item.arguments],
};

const NULLABLE = `completed_at error incomplete_details instructions previous_response_id reasoning usage
  max_output_tokens max_tool_calls safety_identifier prompt_cache_key`.split(/\s+/);
const NEVER_NULL = `id object created_at status model output tools tool_choice truncation parallel_tool_calls text
  temperature top_p presence_penalty frequency_penalty top_logprobs store background service_tier metadata`.split(
  /\s+/,
);
const TERMINAL = { completed: ['completed'], incomplete: ['incomplete', 'cancelled'], failed: ['failed'] };

/** The events of named frames. It holds for Messages too. */
export function parseFrames(text: string) {
  expect(text.endsWith('\n\n'), 'the last frame is whole').toBe(true);
  return text
    .slice(0, -2)
    .split('\n\n')
    .map((frame) => {
      const [, name, data] = /^event: (\S+)\ndata: (.+)$/.exec(frame) ?? expect.fail(`not a frame: ${frame}`);
      const event = JSON.parse(data);
      expect(event.type).toBe(name);
      return event;
    });
}

export function checkObject(response) {
  expect(NULLABLE.filter((key) => response[key] === undefined)).toEqual([]);
  expect(NEVER_NULL.filter((key) => response[key] == null)).toEqual([]);
  expect(Number.isInteger(response.created_at)).toBe(true);
  expect(response.completed_at !== null).toBe(response.status === 'completed');
  expect(response.error !== null).toBe(response.status === 'failed');
  if (response.status === 'completed' || response.status === 'incomplete') {
    const { input_tokens, output_tokens, total_tokens, input_tokens_details, output_tokens_details } = response.usage;
    const counts = [
      input_tokens,
      output_tokens,
      input_tokens_details.cached_tokens,
      output_tokens_details.reasoning_tokens,
    ];
    expect(counts.every(Number.isInteger)).toBe(true);
    expect(total_tokens).toBe(input_tokens + output_tokens);
  }
}

function endingOf(item): string {
  if (item.type === 'mcp_list_tools') return item.error ? '@.failed ' : '@.completed ';
  if (item.status === 'completed') return '@.completed ';
  return item.type === 'mcp_call' ? '@.failed ' : '';
}

function checkItem(added, inner, done) {
  const { item } = done;
  const pattern = INNER_EVENTS[item.type]
    .replace('END', endingOf(item))
    .replaceAll('@', item.type)
    .replaceAll('.', '\\.');
  expect(inner.map(({ type }) => `${type.replace('response.', '')} `).join('')).toMatch(new RegExp(`^${pattern}$`));
  for (const key of ['id', 'type', 'call_id', 'name', 'server_label']) expect(added.item[key]).toBe(item[key]);
  for (const event of inner) expect(event).toMatchObject({ item_id: item.id, output_index: added.output_index });
  if ('status' in item) {
    expect(added.item.status).toBe('in_progress');
    expect(['completed', 'incomplete', 'failed']).toContain(item.status);
  }
  const partials = inner.filter(({ type }) => type.endsWith('.partial_image'));
  expect(partials.map((event) => event.partial_image_index)).toEqual([...partials.keys()]);
  if (!STREAMED[item.type]) return;

  const [member, wholeOf] = STREAMED[item.type];
  const deltas = inner.filter(({ type }) => type.endsWith('.delta')).map(({ delta }) => delta);
  expect(deltas.every((delta) => delta.isWellFormed())).toBe(true);
  expect(deltas.join('')).toBe(wholeOf(item));
  expect(inner.find((event) => event.type.endsWith('.done'))[member]).toBe(wholeOf(item));
  expect(added.item[member] ?? added.item.summary ?? added.item.content).toHaveLength(0);
  if (item.type === 'message') {
    expect(wholeOf(item)).not.toBe('');
    expect(['commentary', 'final_answer']).toContain(item.phase);
    expect(added.item.phase ?? item.phase).toBe(item.phase);
  }
}

/** Returns the events, and the final object. The session route's streams have no `[DONE]`. */
export function checkStream(text: string, { endsInDone = true } = {}) {
  const ending = endsInDone ? 'data: [DONE]\n\n' : '';
  expect(text.endsWith(ending), 'it ends in [DONE]').toBe(true);
  const events = parseFrames(text.slice(0, text.length - ending.length));
  expect(events.map((event) => event.sequence_number)).toEqual([...events.keys()]);
  const { response } = events.at(-1);
  expect(TERMINAL[events.at(-1).type.replace('response.', '')], 'the last event is terminal').toContain(
    response.status,
  );
  for (const event of events) if (event.response) checkObject(event.response);

  const opening = ['created', ...(response.background ? ['queued'] : []), 'in_progress'];
  expect(events.slice(0, opening.length).map(({ type }) => type)).toEqual(opening.map((name) => `response.${name}`));
  expect(events[0].response).toMatchObject({ id: response.id, output: [] });
  const body = events.slice(opening.length, -1).filter(({ type }) => type !== 'response.in_progress');
  if (response.status === 'failed') {
    expect(body.pop()).toMatchObject({ type: 'error', ...response.error, error: response.error });
  }

  const items = [];
  while (body.length > 0) {
    const end = body.findIndex(({ type }) => type === 'response.output_item.done');
    expect(end, 'every item is closed').toBeGreaterThan(0);
    const [added, ...inner] = body.splice(0, end + 1);
    const done = inner.pop();
    expect(added).toMatchObject({ type: 'response.output_item.added', output_index: items.length });
    expect(done.output_index).toBe(items.length);
    checkItem(added, inner, done);
    items.push(done.item);
  }
  expect(response.output).toEqual(items);
  return { events, response };
}
