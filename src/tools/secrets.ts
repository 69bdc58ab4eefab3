/** An MCP server may quote what it was sent, and its words go on to the caller, the prompt, the store and the log. */
import type { ServerSettings } from './config.js';

/** A shorter value is no secret, and hiding it would garble the message. */
const SHORTEST_SECRET = 4;
/** A result is data, in which a shorter value could turn up by chance, even inside an image's base64. */
const SHORTEST_CREDENTIAL = 12;
const CREDENTIAL_NAME = /auth|key|token|secret|passw|cookie/i;

function namedValuesOf(settings: ServerSettings): [name: string, value: string][] {
  if (settings.protocol === 'stdio') return Object.entries(settings.envs ?? {});
  return [
    ['token', settings.token ?? ''],
    ...Object.entries(settings.headers ?? {}),
    ...new URL(settings.url).searchParams,
  ];
}

function spellingsOf(named: [string, string][], shortest: number): string[] {
  return named
    .flatMap(([, value]) => [value, encodeURIComponent(value), value.replace(/^(Bearer|Basic) +/i, '')])
    .filter((value) => value.length >= shortest)
    .sort((a, b) => b.length - a.length);
}

const hide = (text: string, secrets: string[]): string =>
  secrets.reduce((rest, secret) => rest.replaceAll(secret, '[hidden]'), text);

/** For errors and log lines. It hides every value that the server is given. */
export function withoutSecrets(text: string, settings: ServerSettings): string {
  return hide(text, spellingsOf(namedValuesOf(settings), SHORTEST_SECRET));
}

/** For results and listings, where a setting such as a team's name or a folder has every right to appear. */
export function withoutCredentials<T>(answer: T, settings: ServerSettings): T {
  const named = namedValuesOf(settings).filter(([name]) => CREDENTIAL_NAME.test(name));
  const secrets = spellingsOf(named, SHORTEST_CREDENTIAL);
  if (secrets.length === 0) return answer;
  return JSON.parse(JSON.stringify(answer), (_, value) => (typeof value === 'string' ? hide(value, secrets) : value));
}
