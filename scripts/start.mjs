/** `npm start -- [MODEL] [flags]`: sets up, then becomes `rekindle serve`. */
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { setUp } from './build.mjs';
import { COMMAND, main, root } from './steps.mjs';

await main(async () => {
  const args = process.argv.slice(2);
  const { device } = parseArgs({ args, options: { device: { type: 'string' } }, strict: false }).values;
  await setUp({ device });
  // npm runs scripts in the package's folder, but a relative path means the one in which it was typed.
  process.chdir(process.env.INIT_CWD ?? '.');
  const entry = join(root, COMMAND);
  process.argv = [process.execPath, entry, 'serve', ...args];
  await import(pathToFileURL(entry).href);
});
