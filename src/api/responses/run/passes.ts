import { type PassCalls, type Passes, type PassRequest, ToolLoop } from '../../../tools/loop.js';
import { invalidValue } from '../../../turn/errors.js';
import type { Turn } from '../../../turn/run-turn.js';
import type { TokenCounts } from '../../../turn/stats.js';
import { newId } from '../../ids.js';
import type { Backend } from '../../route.js';
import { approvedRequests } from '../items/approvals.js';
import { sealText } from '../items/sealed-text.js';
import { openClientCall } from '../output/call-items.js';
import { usageOf } from '../output/object.js';
import { Pass } from '../output/pass.js';
import {
  type CallSetting,
  openApprovalRequest,
  openHostedCall,
  openMcpCall,
  writeListing,
} from '../output/server-items.js';
import type { OpenItem } from '../output/text-items.js';
import type { Outcome, ResponseWriter } from '../output/writer.js';
import { keepGenerated } from '../prompt/history.js';
import { Prompter } from '../prompt/prompter.js';
import type { ResponseRequest } from '../request/request.js';
import { runApprovedCall } from './approved-call.js';
import { warmUp, writeCompaction } from './single-pass.js';

const DROPPED: OpenItem = { append: () => {}, close: () => {} };

/** Writes what the tool loop does as a response's output. */
export class ResponsePasses implements Passes {
  private readonly prompter: Prompter;
  private readonly setting: CallSetting;
  private readonly counts: TokenCounts[] = [];

  /** Calls `accept` once the request is known to be valid. What is thrown before that is its refusal. */
  constructor(
    private readonly backend: Backend,
    private readonly request: ResponseRequest,
    private readonly writer: ResponseWriter,
    private readonly accept: () => void,
    private readonly signal: AbortSignal,
  ) {
    this.prompter = new Prompter(request, writer.entries, signal);
    this.setting = { writer, fields: request.fields, signal };
  }

  run(): Promise<Outcome> {
    return this.withTools(async (loop) => {
      const { request, writer } = this;
      if (request.purpose === 'reply') {
        this.writeListings();
        return { status: await loop.run(await this.runApproved(loop.firstPass)) };
      }
      const start = (changes: Partial<PassRequest>): Promise<Turn> => this.start({ ...loop.firstPass, ...changes });
      const isAsked = [...request.history, ...request.input].some(({ item }) => 'role' in item && item.role === 'user');
      writer.response.usage = usageOf([]);
      if (request.purpose === 'compaction') await writeCompaction(request, writer, start);
      // Some templates refuse a conversation without a user's message, and Codex warms up with none.
      else if (isAsked) await warmUp(writer, start);
      else this.accept();
      return { status: 'completed' };
    });
  }

  /** Of the first pass's prompt. It lists the server's tools, and runs none. */
  countInputTokens(): Promise<number> {
    return this.withTools((loop) => this.prompter.tokensOf(loop.firstPass));
  }

  async start(pass: PassRequest): Promise<Turn> {
    const turn = await this.prompter.start(pass);
    this.accept();
    return turn;
  }

  async write(turn: Turn, { tools, toolChoice }: PassRequest, calls: PassCalls): ReturnType<Passes['write']> {
    const { writer } = this;
    const { response, fields, reading } = this.request;
    const seals = !response.store || fields.include?.includes('reasoning.encrypted_content');
    const start = writer.entries.length;
    const { isCut, stats, splice } = await new Pass({
      writer,
      mayCall:
        toolChoice.mode !== 'none' &&
        tools.some((tool) => !tool.hidden && (toolChoice.only?.includes(tool.name) ?? true)),
      seal: (text) => (seals ? sealText(text, reading.secret) : undefined),
      openCall: (name, id) => this.openCall(name, id, calls),
    }).write(turn);

    const [entries, pass] = [writer.entries.slice(start), newId('pass')];
    for (const entry of entries) entry.pass = pass;
    // The ids would show the model a call that has no item and no result.
    if (splice && !calls.dropped) keepGenerated(entries, splice, reading);
    this.counts.push(stats);
    response.usage = usageOf(this.counts);
    response.timings ??= stats.timings;
    response.unenforced ??= stats.unenforced;
    return { isCut, completionTokens: stats.completionTokens };
  }

  private async withTools<T>(work: (loop: ToolLoop) => Promise<T>): Promise<T> {
    const { toolbox } = this.request;
    try {
      await toolbox.addServerTools(this.signal);
      return await work(this.newLoop());
    } finally {
      void toolbox.served.close();
    }
  }

  private writeListings(): void {
    const { toolbox, history, input } = this.request;
    const lists = [...history, ...input].flatMap(({ item }) =>
      item.type === 'mcp_list_tools' && !item.error ? [item] : [],
    );
    for (const listing of toolbox.served.listings) {
      const isKnown = lists.some((item) => item.server_label === listing.label);
      if (!isKnown || listing.error !== null) writeListing(this.writer, listing);
    }
  }

  private newLoop(): ToolLoop {
    const { toolbox, fields } = this.request;
    const { tool_choice: given } = fields;
    const firstChoice = toolbox.choose(given);
    // Only `allowed_tools` still holds once a forced call has been made.
    const only = typeof given === 'object' && given?.type === 'allowed_tools' ? firstChoice.only : undefined;
    const limits = { maxCalls: fields.max_tool_calls ?? undefined, maxTokens: fields.max_output_tokens ?? undefined };
    return new ToolLoop(
      { tools: toolbox.all, firstChoice, laterChoice: { mode: 'auto', only }, ...limits },
      this,
      this.signal,
    );
  }

  /** Returns the number of calls that it ran. */
  private async runApproved(firstPass: PassRequest): Promise<number> {
    const { history, input, toolbox, response } = this.request;
    const approved = approvedRequests([...history, ...input]);
    if (approved.length === 0) return 0;
    const stray = approved.find((each) => !toolbox.served.declares(each.server_label));
    if (stray) {
      const message = `A call on the MCP server "${stray.server_label}" is approved, but the tools lack that server.`;
      throw invalidValue('tools', message);
    }
    // A call cannot be undone, so the request is checked before it.
    await this.prompter.check(firstPass);
    this.accept();
    for (const item of approved) {
      await runApprovedCall(this.backend, this.setting, toolbox, item);
      this.signal.throwIfAborted();
    }
    response.usage = usageOf([]);
    return approved.length;
  }

  private openCall(name: string, id: string, calls: PassCalls): OpenItem {
    const offered = this.request.toolbox.get(name);
    if (!calls.admit(offered)) return DROPPED;
    if (offered.kind !== 'server') return openClientCall(this.writer, offered, id);
    const { server: tool } = offered;
    if (tool.needsApproval) {
      return openApprovalRequest(this.writer, tool, name, () => {
        calls.dropped = true;
      });
    }
    if (tool.item !== 'mcp_call') return openHostedCall(this.setting, tool, tool.item, name);
    const head = { server_label: tool.label, name: tool.listed.name, approval_request_id: null };
    return openMcpCall(this.setting, tool, head, name);
  }
}
