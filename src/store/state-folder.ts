import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';

export function defaultStateFolder(env: NodeJS.ProcessEnv): string {
  const base = env.XDG_STATE_HOME && isAbsolute(env.XDG_STATE_HOME) ? env.XDG_STATE_HOME : undefined;
  return join(base ?? join(env.HOME || homedir(), '.local', 'state'), 'rekindle');
}
