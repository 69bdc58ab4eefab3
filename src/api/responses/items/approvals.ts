import type { Entry, ItemOf } from './schema.js';

/** The requests that have been approved and not run yet. The first answer to a request stands. */
export function approvedRequests(entries: Entry[]): ItemOf<'mcp_approval_request'>[] {
  const asked = new Map<string, ItemOf<'mcp_approval_request'>>();
  const approved = new Map<string, ItemOf<'mcp_approval_request'>>();
  for (const { item } of entries) {
    if (item.type === 'mcp_approval_request') asked.set(item.id, item);
    else if (item.type === 'mcp_call') {
      for (const open of [asked, approved]) open.delete(item.approval_request_id ?? '');
    } else if (item.type === 'mcp_approval_response') {
      const request = asked.get(item.approval_request_id);
      asked.delete(item.approval_request_id);
      if (request && item.approve) approved.set(request.id, request);
    } else if (item.type === 'message' && item.role === 'assistant') {
      // The model has answered since, so the call has run, even if the client has left its item out.
      approved.clear();
    }
  }
  return [...approved.values()];
}
