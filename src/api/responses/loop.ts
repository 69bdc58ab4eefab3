import type { Tool, ToolChoice } from '../../turn/conversation.js';
import { ContextExceeded, invalidValue, RequestError } from '../../turn/errors.js';
import type { Turn } from '../../turn/run-turn.js';
import type { TurnService } from '../../turn/service.js';
import { newId } from '../ids.js';
import { approvedRequests } from './approvals.js';
import { openClientCall } from './call-items.js';
import { storable } from './entries.js';
import { keepGenerated } from './history.js';
import { type PassCounts, usageOf } from './object.js';
import type { Order } from './order.js';
import { Pass } from './pass.js';
import { type PassOrder, Prompter } from './prompter.js';
import { sealReasoning } from './reasoning-token.js';
import { type CallSetting, openApprovalRequest, openHostedCall, openMcpCall, writeListing } from './server-items.js';
import type { OpenItem } from './text-items.js';
import type { Outcome, ResponseWriter } from './writer.js';

/** In one response, whatever `max_tool_calls` says. */
const MOST_SERVER_CALLS = 10;

export const TOO_MANY_CALLS = 'max_tool_calls_exceeded';

const DROPPED: OpenItem = { append: () => {}, close: () => {} };

/** What became of the calls of one pass. */
interface Tally {
  ran: boolean;
  dropped: boolean;
  /** A call waits for the client to run or approve it. */
  waits: boolean;
}

/** Writes a response's output: a pass of the model, the calls that are the server's, and so on until none is left. */
export class ToolLoop {
  private readonly prompter: Prompter;
  private readonly setting: CallSetting;
  private readonly limit: number;
  private readonly counts: PassCounts[] = [];
  private calls = 0;

  constructor(
    service: TurnService,
    private readonly order: Order,
    private readonly writer: ResponseWriter,
    private readonly signal: AbortSignal,
  ) {
    this.prompter = new Prompter(service, order, signal);
    this.setting = { writer, fields: order.fields, signal };
    this.limit = Math.min(order.fields.max_tool_calls ?? MOST_SERVER_CALLS, MOST_SERVER_CALLS);
  }

  /** Calls `accept` once the request is known to be valid. What is thrown before that is its refusal. */
  async run(accept: () => void): Promise<Outcome> {
    const { toolbox, fields } = this.order;
    try {
      await this.listTools();
      const choice = toolbox.choose(fields.tool_choice);
      const hasRunCalls = await this.runApproved(choice, accept);
      return await this.runPasses(choice, accept, hasRunCalls);
    } finally {
      void toolbox.served.close();
    }
  }

  private async listTools(): Promise<void> {
    const { toolbox, history, input } = this.order;
    await toolbox.addServerTools(this.signal);
    const lists = [...history, ...input].flatMap(({ item }) =>
      item.type === 'mcp_list_tools' && !item.error ? [item] : [],
    );
    for (const listing of toolbox.served.listings) {
      const isKnown = lists.some((item) => item.server_label === listing.label);
      if (!isKnown || listing.error !== null) writeListing(this.writer, listing);
    }
  }

  private async runApproved(choice: ToolChoice, accept: () => void): Promise<boolean> {
    const { history, input, toolbox } = this.order;
    const requests = approvedRequests([...history, ...input]);
    if (requests.length === 0) return false;
    const stray = requests.find((request) => !toolbox.served.declares(request.server_label));
    if (stray)
      throw invalidValue(
        'tools',
        `A call on the MCP server "${stray.server_label}" is approved, but the tools lack that server.`,
      );
    // A call cannot be undone, so the request is checked before it.
    await this.prompter.check(this.passOrder(choice));
    accept();
    for (const request of requests) {
      const { id, server_label, name } = request;
      const [tool] = toolbox.served.matching({ type: 'mcp', server_label, name });
      const call = openMcpCall(
        this.setting,
        tool,
        { server_label, name, approval_request_id: id },
        toolbox.nameOf(request),
      );
      call.append(request.arguments, []);
      await call.close({ isCut: false, withCall: true });
      this.calls++;
      this.signal.throwIfAborted();
    }
    return true;
  }

  private async runPasses(first: ToolChoice, accept: () => void, hasRunCalls: boolean): Promise<Outcome> {
    // Only `allowed_tools` still holds once a forced call has been made.
    const { tool_choice: given } = this.order.fields;
    const later: ToolChoice = {
      mode: 'auto',
      only: typeof given === 'object' && given?.type === 'allowed_tools' ? first.only : undefined,
    };
    this.order.response.usage = hasRunCalls ? usageOf([]) : null;
    for (let choice = first; ; choice = later) {
      const pass = this.passOrder(choice);
      if (pass.maxTokens !== undefined && pass.maxTokens <= 0) return { status: 'incomplete' };
      const turn = await this.prompter.start(pass).catch((error) => {
        if (error instanceof ContextExceeded && (hasRunCalls || choice === later)) return undefined;
        throw error;
      });
      if (!turn) return { status: 'incomplete' };
      accept();
      const wasLast = this.calls >= this.limit;
      const { isCut, ran, dropped, waits } = await this.writePass(turn, pass);
      this.signal.throwIfAborted();
      if (isCut) return { status: 'incomplete' };
      if (wasLast && dropped) {
        throw new RequestError(
          400,
          TOO_MANY_CALLS,
          `The model went on calling tools past the limit of ${this.limit} calls.`,
          'max_tool_calls',
        );
      }
      if (waits || !ran) return { status: 'completed' };
    }
  }

  private passOrder(toolChoice: ToolChoice): PassOrder {
    const { toolbox, fields } = this.order;
    // Past the limit the server's tools leave the prompt. The parser still knows them, so that a call is noticed.
    const hidden = this.calls >= this.limit;
    const tools = toolbox.all.map(
      ({ kind, name, strict, declaration }): Tool => ({
        name,
        strict,
        declaration,
        hidden: hidden && kind === 'server',
      }),
    );
    const budget = fields.max_output_tokens;
    const maxTokens = budget == null ? undefined : budget - usageOf(this.counts).output_tokens;
    return { output: this.writer.entries.map(storable), tools, toolChoice, maxTokens };
  }

  private async writePass(turn: Turn, { tools, toolChoice }: PassOrder): Promise<Tally & { isCut: boolean }> {
    const { writer } = this;
    const { response, fields, reading } = this.order;
    const seals = !response.store || fields.include?.includes('reasoning.encrypted_content');
    const tally: Tally = { ran: false, dropped: false, waits: false };
    const start = writer.entries.length;
    const { isCut, stats, splice } = await new Pass({
      writer,
      mayCall:
        toolChoice.mode !== 'none' &&
        tools.some((tool) => !tool.hidden && (toolChoice.only?.includes(tool.name) ?? true)),
      seal: (text) => (seals ? sealReasoning(text, reading.secret) : undefined),
      openCall: (name, id) => this.openCall(name, id, tally),
    }).write(turn);

    const [entries, pass] = [writer.entries.slice(start), newId('pass')];
    for (const entry of entries) entry.pass = pass;
    // The ids would show the model a call that has no item and no result.
    if (splice && !tally.dropped) keepGenerated(entries, splice, reading);
    this.counts.push(stats);
    response.usage = usageOf(this.counts);
    response.timings ??= stats.timings;
    return { ...tally, isCut };
  }

  private openCall(name: string, id: string, tally: Tally): OpenItem {
    const offered = this.order.toolbox.get(name);
    if (offered.kind !== 'server') {
      tally.waits = true;
      return openClientCall(this.writer, offered, id);
    }
    const { tool } = offered;
    const drop = (): void => {
      tally.dropped = true;
    };
    if (this.calls >= this.limit) {
      drop();
      return DROPPED;
    }
    this.calls++;
    tally[tool.needsApproval ? 'waits' : 'ran'] = true;
    if (tool.needsApproval) return openApprovalRequest(this.writer, tool, name, drop);
    if (tool.item !== 'mcp_call') return openHostedCall(this.setting, tool, tool.item, name);
    return openMcpCall(
      this.setting,
      tool,
      { server_label: tool.label, name: tool.listed.name, approval_request_id: null },
      name,
    );
  }
}
