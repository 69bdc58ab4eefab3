/**
 * Bundles the programs of `src/` into `dist/bundle`, because finding and reading hundreds of modules slows each start.
 * The bundle is CommonJS, in which a failed load on first use is tried again. Node remembers a failed `import()` for
 * good, even if it only ran out of file descriptors.
 */
import { relative } from 'node:path';
import { build } from 'rolldown';
import { root } from './steps.mjs';

/** Whatever `compiledPath` is asked for. */
const PROGRAMS = [
  'cli/main',
  'cli/fit/probe',
  'cli/launch/pi-extension',
  'store/rebuild',
  'turn/files/thread',
  'turn/grammar/thread',
  'turn/prompt/thread',
  'worker/embeddings/thread-main',
  'worker/grammar/thread-main',
];

/** These load native code or WebAssembly from their own folders. */
const NATIVE = ['@hyzyla/pdfium', '@mlc-ai/web-xgrammar', 'libsql', 'sharp', 'tokenizers'];
/** Nearly a third of gRPC's size, for services of its own that nothing here uses. */
const NEVER_LOADED = ['@grpc/proto-loader'];

/** After the source that a part was made for, so that a stack trace says where it is from. */
function partName({ moduleIds }) {
  const last = relative(root, moduleIds.at(-1) ?? root).match(/^(?:src\/|.*node_modules\/)?([\w@/.-]+)\.\w+$/)?.[1];
  return `parts/${last?.replaceAll('/', '-') ?? '[name]'}.cjs`;
}

await build({
  cwd: root,
  input: Object.fromEntries(PROGRAMS.map((program) => [program, `src/${program}.ts`])),
  platform: 'node',
  external: [...NATIVE, ...NEVER_LOADED],
  onLog: (level, log, print) => print(level === 'warn' ? 'error' : level, log),
  output: {
    dir: 'dist/bundle',
    cleanDir: true,
    format: 'cjs',
    strict: true,
    entryFileNames: '[name].cjs',
    chunkFileNames: partName,
    sourcemap: true,
    sourcemapExcludeSources: true,
    comments: { legal: true, annotation: false, jsdoc: false },
  },
});
