import { lookup } from 'node:dns/promises';
import type { Access } from '../../http/guards.js';
import { isLoopback, type Reach } from '../../http/hosts.js';
import type { ServeSettings } from '../../settings/types.js';
import { messageOf } from '../../turn/errors.js';
import { keyOf } from '../api-key.js';

async function reachOf({ uds, host }: ServeSettings): Promise<Reach> {
  if (uds !== undefined) return 'socket';
  const addresses = await lookup(host, { all: true }).catch((error) => {
    throw new Error(`cannot listen on ${host}: ${messageOf(error)}`);
  });
  return addresses.every(({ address }) => isLoopback(address)) ? 'loopback' : 'network';
}

/** Throws if the server would be open to other machines by mistake. */
export async function accessOf(flags: ServeSettings): Promise<Access> {
  const reach = await reachOf(flags);
  const apiKey = keyOf(flags);
  if (reach === 'network' && apiKey === undefined && !flags.allowNoKey) {
    throw new Error(
      `--host ${flags.host} lets other machines in, so it needs a key: set REKINDLE_API_KEY or --api-key, ` +
        'or pass --allow-no-key to serve anyone who can connect',
    );
  }
  const allowedHosts = [flags.host, ...(flags.allowedHost ?? [])];
  return { reach, apiKey, allowedHosts, allowedOrigins: flags.allowedOrigin ?? [] };
}
