/**
 * Which names the server answers to. A web page can point its own public name at this machine, and then read
 * whatever answers there as its own. An address, or a name that nobody can register, cannot be used in that way.
 */
import { BlockList, isIP } from 'node:net';
import { hostname } from 'node:os';

/** Who can connect. No browser can reach a Unix socket. */
export type Reach = 'socket' | 'loopback' | 'network';

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

const LOOPBACK_NAMES = [
  ...['localhost', '*.localhost', '0.0.0.0', '::'],
  // From the /etc/hosts of Debian and Red Hat.
  ...['localhost.localdomain', 'ip6-localhost', 'ip6-loopback'],
  ...['localhost4', 'localhost4.localdomain4', 'localhost6', 'localhost6.localdomain6'],
  // What containers on a desktop call their host's loopback.
  ...['host.docker.internal', 'host.containers.internal'],
];
const PRIVATE_NAME = /^[^.]+$|\.(local|localdomain|internal|lan|home|home\.arpa|svc)$/;

export function isLoopback(address: string): boolean {
  const family = isIP(address);
  return family !== 0 && LOOPBACK.check(address, family === 6 ? 'ipv6' : 'ipv4');
}

/** Without its port, its brackets and a final dot. An IPv6 address may also come bare, as it does in a flag. */
export function nameOf(host: string): string {
  const name = isIP(host) ? host : host.replace(/:\d*$/, '').replace(/^\[(.*)\]$|\.$/, '$1');
  return name.toLowerCase();
}

/** A `*` in a pattern stands for any text. */
export function matcherOf(patterns: string[]): (text: string) => boolean {
  const literal = (part: string): string => part.replace(/\W/g, '\\$&');
  const choices = patterns.map((pattern) => pattern.split('*').map(literal).join('.*'));
  const any = new RegExp(`^(${choices.join('|')})$`, 'i');
  return (text) => patterns.length > 0 && any.test(text);
}

export function hostRule(reach: Reach, allowed: string[]): (host: string) => boolean {
  // Many systems point their own name at loopback.
  const isAllowed = matcherOf([...LOOPBACK_NAMES, hostname(), ...allowed].map(nameOf));
  return (host) => {
    const name = nameOf(host);
    if (reach === 'socket' || isLoopback(name) || isAllowed(name)) return true;
    return reach === 'network' && (isIP(name) !== 0 || PRIVATE_NAME.test(name));
  };
}
