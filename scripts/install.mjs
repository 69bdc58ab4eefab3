/**
 * npm's `install` step, which builds the engine of an installed package. A checkout builds when it is first used, so
 * the clone that npm makes of a git URL does not build too. With no such script, npm would run node-gyp in both.
 */
import { buildAddon } from './build.mjs';
import { isCheckout, main } from './steps.mjs';

if (!isCheckout) await main(() => buildAddon());
