/** How each agent is pointed at a server for one run, through its arguments and environment alone. */
import { compiledPath } from '../../paths.js';
import type { ServedModel } from '../client.js';

export interface Endpoint extends ServedModel {
  /** Without `/v1`. */
  url: string;
}

/** The key is never in `args` or `env`: it goes in `keyVariable`, and so stays out of the process list. */
export interface Invocation {
  args: string[];
  env: Record<string, string>;
}

interface Agent {
  npmPackage: string;
  keyVariable: string;
  invoke(endpoint: Endpoint, args: string[], env: NodeJS.ProcessEnv): Invocation;
}

const KEY = 'REKINDLE_API_KEY';

/** An agent sets this much of the context aside for a reply. */
const replyTokens = ({ context }: Endpoint): number => Math.min(32_000, Math.ceil(context / 4));
const inputsOf = ({ vision }: Endpoint): string[] => (vision ? ['text', 'image'] : ['text']);

const claude: Agent = {
  npmPackage: '@anthropic-ai/claude-code',
  keyVariable: 'ANTHROPIC_AUTH_TOKEN',
  invoke(endpoint, args, inherited) {
    const { url, name, context } = endpoint;
    const tiers = ['FABLE', 'OPUS', 'SONNET', 'HAIKU'].map((tier) => `ANTHROPIC_DEFAULT_${tier}_MODEL`);
    const providers = /^CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)$/;
    const env = {
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: '',
      ...Object.fromEntries(Object.keys(inherited).flatMap((each) => (providers.test(each) ? [[each, '']] : []))),
      ...Object.fromEntries(['ANTHROPIC_MODEL', ...tiers, 'CLAUDE_CODE_SUBAGENT_MODEL'].map((each) => [each, name])),
      CLAUDE_CODE_MAX_CONTEXT_TOKENS: `${context}`,
      CLAUDE_CODE_MAX_OUTPUT_TOKENS: `${replyTokens(endpoint)}`,
      // Without it, an address or a key in the user's settings file wins over these variables.
      CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST: '1',
      // With these variables it would otherwise rewrite the model "opus" in the user's settings file as "opus[1m]".
      CLAUDE_CODE_DISABLE_1M_CONTEXT: '1',
      // The system prompt would start with a line that differs between conversations.
      CLAUDE_CODE_ATTRIBUTION_HEADER: '0',
    };
    return { args, env };
  },
};

const codex: Agent = {
  npmPackage: '@openai/codex',
  keyVariable: KEY,
  invoke({ url, name, context }, args) {
    const settings = {
      model: name,
      model_context_window: context,
      model_provider: 'rekindle',
      'model_providers.rekindle.name': 'Rekindle',
      'model_providers.rekindle.base_url': `${url}/v1`,
      'model_providers.rekindle.wire_api': 'responses',
      'model_providers.rekindle.env_key': KEY,
    };
    const ours = Object.entries(settings).flatMap(([key, value]) => ['-c', `${key}=${JSON.stringify(value)}`]);
    return { args: [...ours, ...args], env: {} };
  },
};

const opencode: Agent = {
  npmPackage: 'opencode-ai',
  keyVariable: KEY,
  invoke(endpoint, args) {
    const { url, name, context } = endpoint;
    const model = {
      limit: { context, output: replyTokens(endpoint) },
      modalities: { input: inputsOf(endpoint), output: ['text'] },
    };
    const rekindle = {
      npm: '@ai-sdk/openai-compatible',
      name: 'Rekindle',
      options: { baseURL: `${url}/v1`, apiKey: `{env:${KEY}}` },
      models: { [name]: model },
    };
    // Its request for a title runs beside the first turn and in the same session, where it can displace that turn's record.
    const agent = { title: { disable: true } };
    const config = { model: `rekindle/${name}`, small_model: `rekindle/${name}`, provider: { rekindle }, agent };
    return { args, env: { OPENCODE_CONFIG_CONTENT: JSON.stringify(config) } };
  },
};

const pi: Agent = {
  npmPackage: '@earendil-works/pi-coding-agent',
  keyVariable: KEY,
  invoke(endpoint, args) {
    const { url, name, context } = endpoint;
    const model = {
      ...{ id: name, name, reasoning: false, input: inputsOf(endpoint) },
      ...{ contextWindow: context, maxTokens: replyTokens(endpoint) },
      cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
      compat: { sendSessionAffinityHeaders: true },
    };
    // Its versions differ in how they name a variable, but all run a command that follows "!".
    const provider = { baseUrl: `${url}/v1`, api: 'openai-completions', apiKey: `!printenv ${KEY}`, models: [model] };
    return {
      args: [
        '--extension',
        compiledPath('cli/launch/pi-extension.js'),
        '--provider',
        'rekindle',
        '--model',
        name,
        ...args,
      ],
      env: { REKINDLE_PI_PROVIDER: JSON.stringify(provider) },
    };
  },
};

export const AGENTS = { claude, codex, opencode, pi };
export type AgentName = keyof typeof AGENTS;
