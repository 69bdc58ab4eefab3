/** Starts the system's Chromium, for the web page's tests and its screenshot. */
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];

export const chromiumPath =
  process.env.REKINDLE_CHROMIUM ||
  (process.env.PATH ?? '')
    .split(delimiter)
    .flatMap((folder) => NAMES.map((name) => join(folder, name)))
    .find(existsSync);

export const NO_CHROMIUM = 'Chromium was not found: install it, or name it in REKINDLE_CHROMIUM';

export function launchChromium() {
  if (!chromiumPath) throw new Error(NO_CHROMIUM);
  // The browser itself would look up its maker's hosts.
  const loopbackOnly = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server'];
  return chromium.launch({ executablePath: chromiumPath, args: ['--disable-gpu', '--disable-quic', ...loopbackOnly] });
}
