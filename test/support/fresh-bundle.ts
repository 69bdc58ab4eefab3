/** Tests spawn the bundle, as users do, so it must hold the sources as they are now. */
export { bundle as setup } from '../../scripts/build.mjs';
