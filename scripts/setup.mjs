/** `npm run build`. */
import { setUp } from './build.mjs';
import { main } from './steps.mjs';

await main(() => setUp({ everything: true }));
