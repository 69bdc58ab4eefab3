import { join } from 'node:path';
import { packageRoot } from '../../src/paths.js';

/** `npm run test:cuda` builds one, for the GPU or on the emulator, and names it here. */
export const cudaAddon = process.env.REKINDLE_CUDA_ADDON;

const built = join(packageRoot, 'build/Release/rekindle.node');
/** What `npm test` builds. `npm run test:cuda` leaves its tests to that. */
export const ownAddon = cudaAddon ? undefined : built;
