/** A checkbox for each MCP server. In a new chat they are off, because a tool that is on runs without asking. */
import { byId, element } from './dom.js';
import type { McpServer } from './wire.js';

const RESULTS = ['web_search_call.action.sources', 'code_interpreter_call.outputs', 'file_search_call.results'];

export class Tools {
  private servers: McpServer[] = [];
  private ticked: string[] = [];

  constructor(private readonly onChoice: (labels: string[]) => void) {}

  offer(servers: McpServer[]): void {
    if (JSON.stringify(servers) === JSON.stringify(this.servers)) return;
    this.servers = servers;
    this.choose(this.ticked);
  }

  choose(labels: string[]): void {
    this.ticked = labels;
    byId('tools').replaceChildren(...this.servers.map(({ label }) => this.checkbox(label)));
  }

  /** For a request. */
  get fields(): object {
    const tools = this.servers
      .filter(({ label }) => this.ticked.includes(label))
      .map(({ label, hosted_type: type }) => (type ? { type } : { type: 'mcp', server_label: label }));
    return { tools, include: RESULTS };
  }

  private checkbox(label: string): HTMLElement {
    const box = element('input', { type: 'checkbox', checked: this.ticked.includes(label) });
    box.onchange = (): void => {
      this.ticked = box.checked ? [...this.ticked, label] : this.ticked.filter((other) => other !== label);
      this.onChoice(this.ticked);
    };
    return element('label', { title: 'Lets the model run the tools of this MCP server' }, box, label);
  }
}
