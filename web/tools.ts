/** A checkbox for each MCP server. They start off, because a tool that is on runs without asking. */
import { byId, element } from './dom.js';
import type { McpServer } from './wire.js';

const RESULTS = ['web_search_call.action.sources', 'code_interpreter_call.outputs', 'file_search_call.results'];

export class Tools {
  private choices: Array<{ server: McpServer; box: HTMLInputElement }> = [];

  offer(servers: McpServer[]): void {
    if (JSON.stringify(servers) === JSON.stringify(this.choices.map(({ server }) => server))) return;
    this.choices = servers.map((server) => ({ server, box: element('input', { type: 'checkbox' }) }));
    const title = 'Lets the model run the tools of this MCP server';
    byId('tools').replaceChildren(
      ...this.choices.map(({ server, box }) => element('label', { title }, box, server.label)),
    );
  }

  /** For a request. */
  get fields(): object {
    const tools = this.choices
      .filter(({ box }) => box.checked)
      .map(({ server }) =>
        server.hosted_type ? { type: server.hosted_type } : { type: 'mcp', server_label: server.label },
      );
    return { tools, include: RESULTS };
  }
}
