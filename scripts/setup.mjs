/** `npm run build`. */
import { setUp } from './build.mjs';
import { allKernels } from './kernel-sets.mjs';
import { main } from './steps.mjs';

await main(() => setUp('auto', allKernels()));
