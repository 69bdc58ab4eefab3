import type { Route } from '../route.js';
import { infillRoute } from './infill.js';
import { propsRoute } from './props.js';
import { tokenRoutes } from './tokens.js';

export const llamaServerRoutes: Route[] = [propsRoute, ...tokenRoutes, infillRoute];
