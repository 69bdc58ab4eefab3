/** npm's `prepare` step, which makes `dist/` before a checkout, or its clone of a git URL, is packed. */
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { compileTypeScript, installPackages } from './build.mjs';
import { isCheckout, localTool, main, root } from './steps.mjs';

/**
 * For `npm install -g GIT_URL`, npm runs `npm install` in a temporary clone and hands the -g down. That links the clone
 * into the global folder. npm would then unpack through the link and delete the clone, and so install nothing.
 * Dependencies that were being unpacked meanwhile would be lost too. That is why package.json bundles one: npm unpacks
 * such a package before all others.
 */
function undoLinkToClone() {
  const { npm_config_global_prefix: prefix, _PACOTE_NO_PREPARE_: insideInnerInstall } = process.env;
  if (!prefix || insideInnerInstall || !/\/_cacache\/tmp\/git-clone\w+$/.test(root)) return;
  const folder = join(prefix, 'lib', 'node_modules', 'rekindle');
  if (!existsSync(folder) || realpathSync(folder) !== root) return;
  unlinkSync(folder);
  mkdirSync(folder);
}

await main(() => {
  if (!isCheckout) return;
  // npm brings the compiler for a local install from git, but not for a global one, nor for `npm pack`.
  if (!existsSync(localTool('tsc'))) installPackages();
  compileTypeScript();
  undoLinkToClone();
});
