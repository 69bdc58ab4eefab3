import { createHash } from 'node:crypto';
import type { Answer } from '../../../tools/call.js';
import type { Backend } from '../../route.js';
import { storable } from '../items/entries.js';
import type { Entry, ItemOf } from '../items/schema.js';
import { type CallSetting, openMcpCall } from '../output/server-items.js';
import type { Toolbox } from '../request/toolbox.js';
import { checkedWrite } from '../state/writes.js';

function earlierAnswer(entry: Entry | undefined): Answer {
  if (entry?.item.type !== 'mcp_call') {
    return { status: 'failed', error: 'An earlier request has started this call, and its result is not known.' };
  }
  const { status, output, error } = entry.item;
  if (status === 'completed') return { result: { content: [{ type: 'text', text: output ?? '' }] } };
  return { status: status === 'incomplete' ? status : 'failed', error: String(error) };
}

/** One approval runs its tool once. A request that repeats it, as after a failure, gets the same call again. */
export async function runApprovedCall(
  backend: Backend,
  setting: CallSetting,
  toolbox: Toolbox,
  request: ItemOf<'mcp_approval_request'>,
): Promise<void> {
  const { approvals } = backend.store;
  const { response, entries } = setting.writer;
  const { id, server_label, name } = request;
  const key = createHash('sha256')
    .update(JSON.stringify([id, server_label, name, request.arguments]))
    .digest('base64');
  const [listed] = toolbox.served.matching('mcp', server_label, name);
  // A tool that is not listed cannot run, so its approval stays good for a retry.
  const earlier = listed
    ? await checkedWrite(backend, response.id, approvals.claim(key, response))
    : approvals.find(key);
  const unlisted: Answer = {
    status: 'failed',
    error: `The MCP server "${server_label}" does not offer "${name}" now.`,
  };
  const tool = earlier ? earlierAnswer(earlier.entry) : (listed ?? unlisted);

  const call = openMcpCall(setting, tool, { server_label, name, approval_request_id: id }, toolbox.nameOf(request));
  call.append(request.arguments, []);
  await call.close({ isCut: false, withCall: true });
  const entry = entries.at(-1) as Entry;
  if (earlier) entry.result = earlier.entry?.result ?? entry.result;
  else if (listed) await checkedWrite(backend, response.id, approvals.settle(key, response, storable(entry)));
}
